#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "two", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_two(void) {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
