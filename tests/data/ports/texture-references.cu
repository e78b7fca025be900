texture<float, 1> table;
