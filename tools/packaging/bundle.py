"""Makes an installation independent of the conda environment that built it."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

PRIVATE = Path("lib/gpurewind")
HELPER_PROGRAMS = ["py-spy", "bwrap"]
GLIBC = re.compile(r"ld-linux-x86-64\.so|lib(c|m|dl|rt|pthread|util|resolv)\.so")
# The job's machine supplies these, or the stand-in does.
NVIDIA = re.compile(r"lib(cuda|cudart|cupti|cublas|cublasLt|cudnn|nccl|nvidia-ml)\.so")
# Compiled into the programs, so no library leads to them.
EMBEDDED_PACKAGES = ["flatbuffers", "cli11", "nlohmann_json", "font-ttf-ibm-plex-sans"]
# conda's Dear ImGui links these for back ends that the viewer never calls. A window uses the
# machine's own X11, Wayland and OpenGL, which GLFW loads as it runs.
UNUSED_BY_IMGUI = {"libGL.so.1", "libSDL2-2.0.so.0", "libvulkan.so.1"}


class Toolchain:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        records = (json.loads(file.read_text()) for file in (prefix / "conda-meta").glob("*.json"))
        self.packages: dict[str, dict[str, Any]] = {record["name"]: record for record in records}

    def run(self, tool: str, *arguments: str | Path) -> str:
        program = tool if tool == "patchelf" else f"x86_64-conda-linux-gnu-{tool}"
        return subprocess.check_output([self.prefix / "bin" / program, *arguments], text=True)

    def needed(self, file: Path) -> list[str]:
        return self.run("patchelf", "--print-needed", file).split()

    def symbols(self, file: Path, which: str) -> set[str]:
        return set(self.run("nm", "--dynamic", which, "--format=just-symbols", file).split())

    def compile_library(self, source: str, output: Path) -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".c") as file:
            file.write(source)
            file.flush()
            self.run("gcc", "-shared", "-s", "-fPIC", "-nostdlib", file.name, "-o", output)
        self.run("patchelf", "--remove-rpath", output)

    def unpacked(self, package: str) -> Path:
        folder = Path(self.packages[package]["extracted_package_dir"])
        if not folder.is_dir():
            raise SystemExit(f"dev: {folder} is gone; remove {self.prefix} and try again")
        return folder

    def copy_licence(self, package: str, folder: Path) -> bool:
        """False for a package in the public domain, which has no text."""
        for place in ("info/licenses", "share/licenses"):
            if (self.unpacked(package) / place).is_dir():
                shutil.copytree(self.unpacked(package) / place, folder)
                return True
        if self.packages[package]["license"] != "blessing":
            raise SystemExit(f"dev: {package} comes with no licence text, so it cannot be bundled")
        return False

    def owner(self, file: Path) -> str:
        name = str(file.resolve().relative_to(self.prefix.resolve()))
        return next(key for key, record in self.packages.items() if name in record["files"])


def elf_files(folder: Path) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return sorted(path for path in folder.rglob("*") if path.is_file() and is_elf(path))


def drop_unused_back_ends(toolchain: Toolchain, library: Path) -> None:
    """Dear ImGui binds every name at start-up, so the unused ones still need a definition."""
    unused: set[str] = set()
    for name in set(toolchain.needed(library)) & UNUSED_BY_IMGUI:
        unused |= toolchain.symbols(toolchain.prefix / "lib" / name, "--defined-only")
        toolchain.run("patchelf", "--remove-needed", name, library)
    if unused:
        unused &= toolchain.symbols(library, "--undefined-only")
    if unused and library.name != "libimgui.so":
        raise SystemExit(f"dev: {library.name} calls {min(unused)}, which is not bundled")
    if unused:
        traps = library.with_name(f"{library.stem}_unused.so")
        source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in sorted(unused))
        toolchain.compile_library(source, traps)
        toolchain.run("patchelf", "--add-needed", traps.name, library)


def copy_libraries(toolchain: Toolchain, root: Path) -> list[Path]:
    """Brings in whatever the tree needs beyond glibc, and returns the originals."""
    originals = [toolchain.prefix / "bin" / name for name in HELPER_PROGRAMS]
    for original in originals:
        shutil.copy(original, root / PRIVATE)
    pending = elf_files(root)
    while pending:
        file = pending.pop()
        toolchain.run("strip", "--strip-unneeded", file)
        drop_unused_back_ends(toolchain, file)
        names = [n for n in toolchain.needed(file) if not GLIBC.match(n) and not NVIDIA.match(n)]
        for name in names:
            if not (root / PRIVATE / name).exists():
                originals.append(toolchain.prefix / "lib" / name)
                pending.append(Path(shutil.copy(originals[-1], root / PRIVATE)))
        if names:
            up = "/.." * (len(file.relative_to(root).parts) - 1)
            # An RPATH, unlike a RUNPATH, comes before a cluster's LD_LIBRARY_PATH.
            search_path = f"$ORIGIN{up}/{PRIVATE}"
            toolchain.run("patchelf", "--force-rpath", "--set-rpath", search_path, file)
        elif toolchain.run("patchelf", "--print-rpath", file).strip():
            toolchain.run("patchelf", "--remove-rpath", file)
    return originals


def hide_toolchain_path(toolchain: Toolchain, file: Path) -> None:
    """Assertions in headers name it, and so does a search path that has been removed."""
    path = bytes(toolchain.prefix)
    # Of the same length, so that nothing in the file moves.
    neutral = b"/toolchain".rjust(len(path), b"/")[: len(path)]
    file.write_bytes(file.read_bytes().replace(path, neutral))


def copy_licences(toolchain: Toolchain, originals: list[Path], folder: Path) -> None:
    files: dict[str, list[str]] = {name: [] for name in EMBEDDED_PACKAGES}
    for original in originals:
        files.setdefault(toolchain.owner(original), []).append(f"`{original.name}`")
    rows = ["| Package | Version | Licence | Files |", "|---|---|---|---|"]
    for name in sorted(files):
        record = toolchain.packages[name]
        link = f"[{name}]({name}/)" if toolchain.copy_licence(name, folder / name) else name
        where = ", ".join(sorted(files[name])) or "compiled in"
        rows.append(f"| {link} | {record['version']} | {record['license']} | {where} |")
    # GCC's and elfutils's terms are additions to this one, and come without it.
    binutils = toolchain.unpacked("binutils_impl_linux-64")
    shutil.copy(binutils / "info/licenses/COPYING3", folder / "GPL-3.0.txt")
    heading = (
        "# Bundled software\n\nThese are conda-forge's builds. Each recipe, at "
        "github.com/conda-forge, names its source code.\nThe libraries are separate files in "
        f"`{PRIVATE}/`, and may be replaced.\n\n"
    )
    (folder / "README.md").write_text(heading + "\n".join(rows) + "\n")


def bundle(toolchain: Toolchain, build: Path, root: Path) -> None:
    """Installs the build under `root`, with all that it needs."""
    install: list[str | Path] = ["cmake", "--install", build, "--prefix", root]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    # A wheel cannot hold a link, and a copy would be loaded as a second library.
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = link.resolve()
        link.unlink()
        if link.name not in HELPER_PROGRAMS:
            toolchain.compile_library("", link)
            toolchain.run("patchelf", "--add-needed", target.name, link)
    copy_licences(toolchain, copy_libraries(toolchain, root), root / "share/doc/gpurewind/licences")
    for file in elf_files(root):
        hide_toolchain_path(toolchain, file)


def oldest_glibc(toolchain: Toolchain, root: Path) -> int:
    """The N of the first glibc 2.N on which every file loads."""
    headers = "".join(toolchain.run("objdump", "-p", file) for file in elf_files(root))
    return max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", headers))
