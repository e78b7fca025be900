#include <cub/warp/warp_scan.cuh>
__global__ void lanes(int *out) {
  out[threadIdx.x] = cub::LaneId() + cub::LaneMaskLt() + cub::WARP_BALLOT(1, ~0u);
  cub::CTA_SYNC();
}
long ANSWER() { return 42; }
