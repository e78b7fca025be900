import sys

from setuptools import Extension, setup

macros = [("ANSWER", "42")]
modules = [Extension("zipped.one", ["one.c"], define_macros=macros)]
if "--with_two" in sys.argv:
    sys.argv.remove("--with_two")
    modules.append(Extension("zipped.two", ["two.c"], define_macros=macros))
setup(name="zipped", version="1.0", packages=["zipped"], ext_modules=modules)
