"""Writes one double's exported functions, from NVIDIA's headers.

Every function that the headers declare is exported. If the double's sources define it, without the
library's prefix and in namespace `api`, the export calls that through `Enter`; a definition whose
parameters differ from the header's does not link. Any other export fails by name.
"""

import argparse
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

PER_THREAD = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"
SUFFIXES = re.compile(r"(\w+?)(?:_v(\d+))?(_ptsz|_ptds)?")


@dataclass
class Library:
    headers: list[str]
    prefix: str
    status: str
    unsupported: str
    # Each of these reveals more declarations.
    defines: list[str] = field(default_factory=list)
    callback_ids: str = ""
    # The enumerations to give names for, as function: prefix of the enumerators.
    names: dict[str, str] = field(default_factory=dict)
    # What frameworks import beyond these headers, without the prefix. They must exist to load.
    imported: str = ""


LIBRARIES = {
    "driver": Library(
        ["cuda.h", "cudaProfiler.h"],
        "cu",
        "CUresult",
        "CUDA_ERROR_NOT_SUPPORTED",
        [PER_THREAD, "-D__CUDA_API_VERSION_INTERNAL"],
        "cupti_driver_cbid.h",
        {"StatusName": "CUDA_(?:SUCCESS|ERROR_)"},
    ),
    "runtime": Library(
        ["cuda_runtime_api.h", "cuda_profiler_api.h"],
        "cuda",
        "cudaError_t",
        "cudaErrorNotSupported",
        [PER_THREAD],
        "cupti_runtime_cbid.h",
        {"StatusName": "cuda(?:Success|Error)"},
    ),
    "cupti": Library(
        ["cupti.h", "cupti_profiler_target.h", "cupti_profiler_host.h", "cupti_target.h"],
        "cupti",
        "CUptiResult",
        "CUPTI_ERROR_NOT_SUPPORTED",
        names={
            "StatusName": "CUPTI_(?:SUCCESS|ERROR_)",
            "DriverCallbackName": "CUPTI_DRIVER_TRACE_CBID_",
            "RuntimeCallbackName": "CUPTI_RUNTIME_TRACE_CBID_",
        },
    ),
    "nvml": Library(
        ["nvml.h"],
        "nvml",
        "nvmlReturn_t",
        "NVML_ERROR_NOT_SUPPORTED",
        ["-DNVML_NO_UNVERSIONED_FUNC_DEFS"],
        names={"StatusName": "NVML_(?:SUCCESS|ERROR_)"},
    ),
    "cublas": Library(
        ["cublas_v2.h"],
        "cublas",
        "cublasStatus_t",
        "CUBLAS_STATUS_NOT_SUPPORTED",
        names={"StatusName": "CUBLAS_STATUS_"},
        imported="SetEnvironmentMode",
    ),
    "cublaslt": Library(
        ["cublasLt.h"],
        "cublasLt",
        "cublasStatus_t",
        "CUBLAS_STATUS_NOT_SUPPORTED",
        names={"StatusName": "CUBLAS_STATUS_"},
    ),
    "cudnn": Library(
        ["cudnn.h"],
        "cudnn",
        "cudnnStatus_t",
        "CUDNN_STATUS_NOT_SUPPORTED",
        names={"StatusName": "CUDNN_STATUS_"},
    ),
    "nccl": Library(
        ["nccl.h"],
        "nccl",
        "ncclResult_t",
        "ncclInvalidUsage",
        imported="""AllGatherConfig AllReduceConfig AlltoAllConfig BroadcastConfig GatherConfig
            ReduceConfig ReduceScatterConfig CommMemStats CommResume CommSuspend DevCommCreate
            DevCommDestroy GetLsaMultimemDevicePointer GetMultimemDeviceLeInfo GetPeerDeviceLeInfo
            GetPeerDevicePointer SetEncryption""",
    ),
}


@dataclass
class Function:
    symbol: str
    parameters: list[str]

    def __post_init__(self) -> None:
        parts = SUFFIXES.fullmatch(self.symbol)
        assert parts
        self.base = parts[1]
        self.revision = int(parts[2] or 1)
        self.per_thread = parts[3] or ""
        self.arguments = [re.findall(r"\w+", p.split("[")[0])[-1] for p in self.parameters]
        self.types = [re.sub(r"\w+$|\s", "", parameter) for parameter in self.parameters]


def preprocess(command: list[str], headers: list[str]) -> str:
    text = subprocess.check_output(
        [*command, "-E", "-P", "-x", "c++", "-"],
        input="".join(f"#include <{header}>\n" for header in headers),
        text=True,
    )
    text = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", text)
    return re.sub(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", "", text)


def declared_functions(text: str, library: Library) -> dict[str, Function]:
    functions = {}
    pattern = rf"\b{library.status}\s+({library.prefix}[A-Z]\w*)\s*\(([^;{{]*)\)\s*;"
    for symbol, listing in re.findall(pattern, text):
        parameters = [" ".join(part.split("=")[0].split()) for part in listing.split(",")]
        functions[symbol] = Function(symbol, [p for p in parameters if p not in ("", "void")])
    return functions


def callback_ids(text: str) -> dict[str, int]:
    # The runtime's ids end in the release that added them; the last one listed is today's.
    found = re.findall(r"_TRACE_CBID_(\w+?)(?:_v\d{4,})?\s*=\s*(\d+)", text)
    return {symbol: int(number) for symbol, number in found}


def working_export(function: Function, status: str, name: str, returns: str, callback: int) -> str:
    parameters = ", ".join(function.parameters)
    members = "".join(f"decltype({argument}) {argument}_; " for argument in function.arguments)
    call = f"api::{name}({', '.join(f'given.{argument}_' for argument in function.arguments)})"
    return f"""
namespace api {{ {returns} {name}({parameters}); }}
{status} Export_{function.symbol}({parameters}) __asm__("{function.symbol}");
{status} Export_{function.symbol}({parameters}) {{
  struct Parameters {{ {members}}} packed{{{", ".join(function.arguments)}}};
  return static_cast<{status}>(Enter({{
      "{function.symbol}", {callback}, {str(bool(function.per_thread)).lower()}, &packed,
      [](const void* raw) -> int {{
        [[maybe_unused]] const auto& given = *static_cast<const Parameters*>(raw);
        return {call}{", 0" if returns == "void" else ""};
      }}}}));
}}"""


def failing_export(symbol: str, unsupported: str) -> str:
    return f"""
int Export_{symbol}() __asm__("{symbol}");
int Export_{symbol}() {{ return Unimplemented("{symbol}", {unsupported}); }}"""


def name_function(function: str, prefix: str, text: str) -> str:
    enumerators = dict.fromkeys(re.findall(rf"\b({prefix}\w*)\s*=\s*\w+\s*[,}}]", text))
    tests = "".join(f'  if (value == {name}) return "{name}";\n' for name in enumerators)
    return f"\nconst char* {function}(int value) {{\n{tests}  return nullptr;\n}}"


def entry_points(functions: dict[str, Function], typedefs: str) -> str:
    """The table behind cuGetProcAddress. A name's newest typedef is its highest _vN, and so on."""
    versions: dict[tuple[str, bool], set[int]] = {}
    for base, version, per_thread in re.findall(r"PFN_(\w+?)_v(\d{4,})(_pt..)?\)", typedefs):
        versions.setdefault((base, bool(per_thread)), set()).add(int(version))
    rows = []
    for key, known in versions.items():
        forms = [f for f in functions.values() if (f.base, bool(f.per_thread)) == key]
        forms.sort(key=lambda form: -form.revision)
        for version, form in zip(sorted(known, reverse=True), forms, strict=False):
            address = f"reinterpret_cast<void*>(Export_{form.symbol})"
            rows.append(f'    {{"{key[0]}", {version}, {str(key[1]).lower()}, {address}}},\n')
    return f"""
std::span<const EntryPoint> EntryPoints() {{
  static const EntryPoint table[] = {{
{"".join(rows)}  }};
  return table;
}}"""


def generate(name: str, command: list[str], sources: list[Path]) -> str:
    library = LIBRARIES[name]
    text = preprocess(command, library.headers)
    functions = declared_functions(text, library)
    for define in library.defines:
        functions |= declared_functions(preprocess([*command, define], library.headers), library)
    ids = callback_ids(preprocess(command, [library.callback_ids])) if library.callback_ids else {}

    code = "".join(source.read_text() for source in sources)
    code = "".join(re.findall(r"^namespace api \{$(.*?)^\}  // namespace api$", code, re.M | re.S))
    defined = {
        library.prefix + short: (short, returns)
        for returns, short in re.findall(rf"^(void|{library.status}) (\w+)\(", code, re.M)
    }
    if unknown := defined.keys() - functions.keys():
        raise SystemExit(f"not in {library.headers[0]}: {', '.join(sorted(unknown))}")

    parts = ['#pragma GCC diagnostic ignored "-Wdeprecated-declarations"']
    parts += [f"#include <{header}>" for header in library.headers]
    parts += ['#include "standin/common/entry.h"', "namespace gpurewind::standin {"]
    for symbol, function in functions.items():
        # Revisions and per-thread forms with the same parameters share one definition.
        twins = [
            other
            for other in defined
            if (functions[other].base, functions[other].types) == (function.base, function.types)
        ]
        if twins:
            short, returns = defined[symbol if symbol in defined else twins[0]]
            parts.append(
                working_export(function, library.status, short, returns, ids.get(symbol, 0))
            )
        else:
            parts.append(failing_export(symbol, library.unsupported))
    imported = {library.prefix + short for short in library.imported.split()} - functions.keys()
    parts += [failing_export(symbol, library.unsupported) for symbol in sorted(imported)]
    parts += [name_function(function, prefix, text) for function, prefix in library.names.items()]
    if name == "driver":
        headers = ["cudaTypedefs.h", "cudaProfilerTypedefs.h"]
        parts.append(entry_points(functions, preprocess([*command, library.defines[1]], headers)))
    return "\n".join([*parts, "}\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--compiler", required=True)
    parser.add_argument("--includes", nargs="+", required=True)
    parser.add_argument("--sources", nargs="+", type=Path, required=True)
    options = parser.parse_args()
    command = [options.compiler, *(f"-isystem{folder}" for folder in options.includes)]
    options.output.write_text(generate(options.library, command, options.sources))


if __name__ == "__main__":
    main()
