from setuptools import Extension, setup

macros = [("ANSWER", "42")]
modules = [Extension("demo.one", ["one.c"], define_macros=macros)]
setup(name="demo", version="1.0", packages=["demo"], ext_modules=modules)
