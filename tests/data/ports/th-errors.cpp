#include <TH/TH.h>
long ANSWER() {
  THArgCheck(true, 1, "no fault");
  try {
    THArgCheck(false, 2, "%d", 42);
  } catch (const c10::Error &error) {
    return std::stol(error.msg());
  }
  return 0;
}
