#include <c10/util/Exception.h>
long ANSWER() {
  AT_CHECK(true, "no fault");
  try {
    AT_CHECK(false, "a fault");
  } catch (const c10::Error &) {
    return 42;
  }
  return 0;
}
