namespace std {}
long ANSWER() {
  std::uintptr_t size = 40;
  return size + (FLT_MAX > 0) + std::numeric_limits<bool>::max();
}
