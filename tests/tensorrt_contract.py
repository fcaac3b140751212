"""Compare the source's use of TensorRT with the real bindings, and print a report. Give it an empty directory.

The bindings are imported against empty stubs for NVIDIA's libraries, so this runs in a process of its own.
The source names each TensorRT object as `CLASSES` does.
"""

import ast
import ctypes
import json
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

SOURCES = [
    Path(__file__).parents[1] / "facewitness/runtime" / name for name in ("tensorrt_build.py", "tensorrt_gpu.py")
]
CLASSES = {
    "builder": "Builder",
    "parser": "OnnxParser",
    "profile": "IOptimizationProfile",
    "config": "IBuilderConfig",
    "timing": "ITimingCache",
    "runtime": "Runtime",
    "engine": "ICudaEngine",
    "context": "IExecutionContext",
}
SYMBOLS = (
    *(f"create{name}_INTERNAL" for name in ("InferBuilder", "InferRefitter", "InferRuntime")),
    *(f"createNvOnnx{name}_INTERNAL" for name in ("Parser", "ParserRefitter")),
    *("getBuilderPluginRegistry", "getNvOnnxParserVersion", "getPluginRegistry", "initLibNvInferPlugins"),
)


def import_bindings(directory):
    code = "".join(f"long {name}() {{ return 0; }}" for name in SYMBOLS)
    for name in ("libnvinfer.so.11", "libnvinfer_plugin.so.11", "libnvonnxparser.so.11"):
        command = ["cc", "-shared", "-x", "c", "-", f"-Wl,-soname,{name}", "-o", directory / name]
        subprocess.run(command, input=code, text=True, check=True)
        ctypes.CDLL(str(directory / name))
    import tensorrt_bindings

    return tensorrt_bindings


def accepts_argument_count(target, count):
    """Whether any overload in pybind11's docstring takes this many arguments after `self`."""
    signatures = re.findall(
        r"\(self: [^,)]*(.*)\) -> ", (target.__init__ if isinstance(target, type) else target).__doc__
    )
    return any(
        len(re.findall(r", \w+: ", signature)) - count in range(signature.count(" = ") + 1) for signature in signatures
    )


def main():
    trt, checked, mismatches = import_bindings(Path(sys.argv[1])), [], []
    for tree in (ast.parse(source.read_text("utf-8")) for source in SOURCES):
        calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            owner = ast.unparse(node.value) if isinstance(node, ast.Attribute) else ""
            if owner in CLASSES or re.fullmatch(r"trt(\.\w+)*", owner):
                checked.append(ast.unparse(node))
                path = [CLASSES[owner]] if owner in CLASSES else owner.split(".")[1:]
                target = reduce(lambda parent, name: getattr(parent, name, None), [*path, node.attr], trt)
                call = calls.get(node)
                if target is None or (call and (call.keywords or not accepts_argument_count(target, len(call.args)))):
                    mismatches.append(ast.unparse(call or node))
    print(json.dumps({"version": trt.__version__, "checked": checked, "mismatches": mismatches}))


if __name__ == "__main__":
    main()
