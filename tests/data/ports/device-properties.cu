int rate(cudaDeviceProp &device) { return device.clockRate; }
