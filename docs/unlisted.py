"""An extension of mkdocstrings that keeps `device` out of the reference, since its kernels have not run on a GPU."""

from griffe import Extension


class Unlisted(Extension):
    def on_function_instance(self, *, func, **_):
        if "device" in func.parameters:
            del func.parameters["device"]
