#include <c10/util/Logging.h>
long ANSWER() {
  long evaluated = 40;
  CHECK_EQ(++evaluated, 41) << "once";
  CHECK_LT(1, 2);
  return evaluated + 1;
}
