import os

from setuptools import Extension, setup

macros = [("ANSWER", os.environ.get("CLONED_ANSWER", "42"))]
modules = [Extension("cloned.one", ["one.c"], define_macros=macros)]
setup(name="cloned", version="1.0", packages=["cloned"], ext_modules=modules)
