from setuptools import Extension, setup

macros = [("ANSWER", "42")]
modules = [Extension("local.one", ["one.c"], define_macros=macros)]
setup(name="local", version="1.0", packages=["local"], ext_modules=modules)
