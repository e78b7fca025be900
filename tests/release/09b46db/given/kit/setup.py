import os
import sys

from setuptools import Extension, setup

macros = [("ANSWER", os.environ.get("KIT_ANSWER", "42") + "+" + os.environ.get("KIT_OFFSET", "0"))]
modules = [Extension("kit.one", ["one.c"], define_macros=macros)]
if "--extra" in sys.argv:
    sys.argv.remove("--extra")
    modules.append(Extension("kit.two", ["two.c"], define_macros=macros))
if "--doubled" in sys.argv:
    sys.argv.remove("--doubled")
    macros[0] = ("ANSWER", f"2*({macros[0][1]})")
print("The toolkit is", os.environ.get("CUDA_HOME"))
setup(name="kit", version="1.0", packages=["kit"], ext_modules=modules)
