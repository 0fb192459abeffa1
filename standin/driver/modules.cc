// Modules and their functions, which belong to a context; libraries and their kernels, which do
// not.

#include <algorithm>

#include "standin/driver/kernels.h"
#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

// A compressed image does not say how large its variables are.
constexpr size_t kUnlistedGlobalBytes = 64 << 10;

struct Module {
  std::shared_ptr<Image> image;
  Context* context = nullptr;
  std::map<std::string, CUfunction> functions;
  std::map<std::string, CUdeviceptr> globals;
};

struct Function {
  CodePtr code;
  CUmodule module;
  Context* context;
};

struct Library {
  std::shared_ptr<Image> image;
  std::map<Context*, CUmodule> modules;
  std::map<std::string, CUkernel> kernels;
};

struct Kernel {
  CodePtr code;
  CUlibrary library;
};

using Modules = Handles<Module, CUmodule, CUDA_ERROR_INVALID_HANDLE>;
using Functions = Handles<Function, CUfunction, CUDA_ERROR_INVALID_HANDLE>;
using Libraries = Handles<Library, CUlibrary, CUDA_ERROR_INVALID_HANDLE>;
using Kernels = Handles<Kernel, CUkernel, CUDA_ERROR_INVALID_HANDLE>;

CodePtr FindCode(Image& image, const char* name) {
  RequireValid(name != nullptr);
  if (const auto found = image.kernels.find(name); found != image.kernels.end())
    return found->second;
  Require(!image.listed, CUDA_ERROR_NOT_FOUND);
  const CodePtr& code = image.kernels[name] = NewKernelCode(name);
  code->packed = image.packed;
  return code;
}

const std::map<std::string, CodePtr>& ListKernels(const Image& image) {
  if (image.listed) return image.kernels;
  throw Failure{Unimplemented("listing a compressed image", CUDA_ERROR_NOT_SUPPORTED)};
}

std::string ReadFile(const char* path) {
  RequireValid(path != nullptr);
  std::FILE* file = std::fopen(path, "rbe");
  Require(file != nullptr, CUDA_ERROR_FILE_NOT_FOUND);
  std::string content;
  char block[4096];
  while (std::feof(file) == 0 && std::ferror(file) == 0) {
    content.append(block, std::fread(block, 1, sizeof block, file));
  }
  std::fclose(file);
  return content;
}

CUmodule NewModule(std::shared_ptr<Image> image) {
  return Modules::Add(std::make_shared<Module>(Module{std::move(image), &CurrentContext()}));
}

CUmodule ModuleOf(CUlibrary handle) {
  const auto library = Libraries::Get(handle);
  CUmodule& module = library->modules[&CurrentContext()];
  if (module == nullptr) module = NewModule(library->image);
  return module;
}

bool HoldsGlobal(CUdeviceptr address) {
  const Regions::value_type* found = RegionAt(address);
  return found != nullptr && found->first == address && found->second.origin == Region::kGlobal;
}

void SetKernelAttribute(KernelCode& code, CUfunction_attribute attribute, int value) {
  RequireValid(attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
               attribute < CU_FUNC_ATTRIBUTE_MAX && value <= kMaxSharedBytes);
  code.attributes[attribute] = value;
}

const auto& RequireParameters(KernelCode& code) {
  code.parameters = ParametersOf(code);
  if (!code.parameters) {
    throw Failure{Unimplemented("reading a compressed image", CUDA_ERROR_NOT_SUPPORTED)};
  }
  return *code.parameters;
}

void DescribeParameter(KernelCode& code, size_t index, size_t* offset, size_t* bytes) {
  const auto& parameters = RequireParameters(code);
  RequireValid(index < parameters.size());
  Out(offset) = parameters[index].offset;
  SetIfAsked(bytes, parameters[index].bytes);
}

}  // namespace

size_t CountParameters(CUfunction function) {
  return RequireParameters(*Functions::Get(function)->code).size();
}

CodePtr CodeToLaunch(CUfunction handle, const Context* context) {
  if (const auto kernel = Kernels::Find(handle)) return kernel->code;
  const auto function = Functions::Get(handle);
  Require(context == nullptr || function->context == context, CUDA_ERROR_INVALID_HANDLE);
  return function->code;
}

int KernelAttribute(const KernelCode& code, CUfunction_attribute attribute) {
  if (const auto set = code.attributes.find(attribute); set != code.attributes.end()) {
    return set->second;
  }
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return 10 * kComputeMajor + kComputeMinor;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return kDefaultSharedBytes;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return -1;
    default:
      RequireValid(attribute < CU_FUNC_ATTRIBUTE_MAX);
      return 0;
  }
}

namespace api {

void ModuleLoadData(CUmodule* module, const void* image) {
  RequireValid(module != nullptr);
  *module = NewModule(std::make_shared<Image>(ReadImage(image)));
}

void ModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  ModuleLoadData(module, image);
}

void ModuleLoadFatBinary(CUmodule* module, const void* image) { ModuleLoadData(module, image); }

void ModuleLoad(CUmodule* module, const char* path) {
  ModuleLoadData(module, ReadFile(path).c_str());
}

void ModuleUnload(CUmodule handle) {
  const auto module = Modules::Remove(handle);
  for (const auto& [name, function] : module->functions) Functions::Remove(function);
  for (const auto& [name, address] : module->globals) {
    if (HoldsGlobal(address)) Free(address);
  }
}

void ModuleGetLoadingMode(CUmoduleLoadingMode* mode) { Out(mode) = CU_MODULE_LAZY_LOADING; }

void ModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  const auto module = Modules::Get(handle);
  const CodePtr code = FindCode(*module->image, name);
  CUfunction& known = module->functions[name];
  if (known == nullptr) {
    known = Functions::Add(std::make_shared<Function>(Function{code, handle, module->context}));
  }
  Out(function) = known;
}

void ModuleGetFunctionCount(unsigned* count, CUmodule module) {
  Out(count) = ListKernels(*Modules::Get(module)->image).size();
}

void ModuleEnumerateFunctions(CUfunction* functions, unsigned room, CUmodule module) {
  for (const auto& [name, code] : ListKernels(*Modules::Get(module)->image)) {
    if (room-- == 0) return;
    ModuleGetFunction(functions++, module, code->name);
  }
}

void ModuleGetGlobal_v2(CUdeviceptr* address, size_t* bytes, CUmodule handle, const char* name) {
  const auto module = Modules::Get(handle);
  Image& image = *module->image;
  RequireValid(name != nullptr);
  if (!image.listed) image.globals.emplace(name, kUnlistedGlobalBytes);
  Require(image.globals.contains(name), CUDA_ERROR_NOT_FOUND);
  CUdeviceptr& known = module->globals[name];
  if (!HoldsGlobal(known)) {
    known = Allocate(
        {Region::kGlobal, MemoryKind::kDevice, image.globals[name], module->context->device});
  }
  SetIfAsked(address, known);
  SetIfAsked(bytes, image.globals[name]);
}

void LibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                     CUlibraryOption*, void**, unsigned) {
  RequireValid(library != nullptr);
  *library = Libraries::Add(std::make_shared<Library>(std::make_shared<Image>(ReadImage(image))));
}

void LibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option*, void**, unsigned,
                         CUlibraryOption*, void**, unsigned) {
  LibraryLoadData(library, ReadFile(path).c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
}

void LibraryUnload(CUlibrary handle) {
  const auto library = Libraries::Remove(handle);
  for (const auto& [name, kernel] : library->kernels) Kernels::Remove(kernel);
  for (const auto& [context, module] : library->modules) ModuleUnload(module);
}

void LibraryGetKernel(CUkernel* kernel, CUlibrary handle, const char* name) {
  const auto library = Libraries::Get(handle);
  const CodePtr code = FindCode(*library->image, name);
  CUkernel& known = library->kernels[name];
  if (known == nullptr) known = Kernels::Add(std::make_shared<Kernel>(Kernel{code, handle}));
  Out(kernel) = known;
}

void LibraryGetKernelCount(unsigned* count, CUlibrary library) {
  Out(count) = ListKernels(*Libraries::Get(library)->image).size();
}

void LibraryEnumerateKernels(CUkernel* kernels, unsigned room, CUlibrary library) {
  for (const auto& [name, code] : ListKernels(*Libraries::Get(library)->image)) {
    if (room-- == 0) return;
    LibraryGetKernel(kernels++, library, code->name);
  }
}

void LibraryGetModule(CUmodule* module, CUlibrary library) { Out(module) = ModuleOf(library); }

void LibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary library, const char* name) {
  ModuleGetGlobal_v2(address, bytes, ModuleOf(library), name);
}

void KernelGetFunction(CUfunction* function, CUkernel handle) {
  const auto kernel = Kernels::Get(handle);
  ModuleGetFunction(function, ModuleOf(kernel->library), kernel->code->name);
}

void KernelGetLibrary(CUlibrary* library, CUkernel kernel) {
  Out(library) = Kernels::Get(kernel)->library;
}

void KernelGetName(const char** name, CUkernel kernel) {
  Out(name) = Kernels::Get(kernel)->code->name;
}

void KernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* bytes) {
  DescribeParameter(*Kernels::Get(kernel)->code, index, offset, bytes);
}

void KernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                        CUdevice device) {
  Card(device);
  Out(value) = KernelAttribute(*Kernels::Get(kernel)->code, attribute);
}

void KernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                        CUdevice device) {
  Card(device);
  SetKernelAttribute(*Kernels::Get(kernel)->code, attribute, value);
}

void FuncGetName(const char** name, CUfunction function) {
  Out(name) = Functions::Get(function)->code->name;
}

void FuncGetModule(CUmodule* module, CUfunction function) {
  Out(module) = Functions::Get(function)->module;
}

void FuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  DescribeParameter(*Functions::Get(function)->code, index, offset, bytes);
}

void FuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  Out(value) = KernelAttribute(*Functions::Get(function)->code, attribute);
}

void FuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  SetKernelAttribute(*Functions::Get(function)->code, attribute, value);
}

// A preference, which a real device is free to ignore too.
void FuncSetCacheConfig(CUfunction function, CUfunc_cache) { Functions::Get(function); }

void FuncLoad(CUfunction function) { Functions::Get(function); }

void OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                               size_t shared_bytes) {
  CodeToLaunch(function, nullptr);
  RequireValid(threads > 0);
  Out(blocks) = std::min<size_t>(
      {32, 2048 / RoundUp(threads, 32), (kMaxSharedBytes + 1024) / (shared_bytes + 1024)});
}

void OccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function,
                                                        int threads, size_t shared_bytes,
                                                        unsigned) {
  OccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

}  // namespace api
}  // namespace gpurewind::standin
