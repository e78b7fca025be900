import sys

from setuptools import Extension, setup

macros = [("ANSWER", "42")]
modules = [Extension("indexed.one", ["one.c"], define_macros=macros)]
if "--extra" in sys.argv:
    sys.argv.remove("--extra")
    modules.append(Extension("indexed.two", ["two.c"], define_macros=macros))
setup(name="indexed", version="1.0", packages=["indexed"], ext_modules=modules)
