// Asks a driver for every function in a cudaTypedefs.h, under every version and flag, and prints
// which exported function each answer is. Usage: every_lookup DRIVER HEADER
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <set>
#include <string>

namespace {

struct Typedefs {
  std::set<std::string> names;
  std::set<int> versions;  // with their neighbours, and one that no driver has
};

Typedefs ReadTypedefs(const char* path) {
  Typedefs found{.versions = {99000}};
  std::ifstream header(path);
  for (std::string line; std::getline(header, line);) {
    const size_t start = line.find("*PFN_");
    if (start == std::string::npos) continue;
    const size_t end = line.rfind("_v", line.find(')', start));
    found.names.insert(line.substr(start + 5, end - start - 5));
    const int version = std::stoi(line.substr(end + 2));
    found.versions.insert({version - 10, version, version + 10});
  }
  return found;
}

// Under the recorder dlsym gives each symbol's own wrapper, so a wrapper is named as its function.
std::map<void*, std::string> FormsOf(void* driver, const std::string& name) {
  std::map<void*, std::string> forms = {{nullptr, "nothing"}};
  for (const char* revision : {"", "_v2", "_v3", "_v4"}) {
    for (const char* stream : {"", "_ptsz", "_ptds"}) {
      const std::string symbol = name + revision + stream;
      forms.emplace(dlsym(driver, symbol.c_str()), symbol);
    }
  }
  return forms;
}

}  // namespace

int main(int argc, char** argv) {
  void* driver = argc == 3 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (driver == nullptr) return 2;
  const auto old_form =
      reinterpret_cast<PFN_cuGetProcAddress_v11030>(dlsym(driver, "cuGetProcAddress"));
  const auto new_form =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"));
  const auto [names, versions] = ReadTypedefs(argv[2]);
  for (const std::string& name : names) {
    std::map<void*, std::string> forms = FormsOf(driver, name);
    for (const int way : {0, 1, 2, 3, 4, 5}) {
      const cuuint64_t flags = way % 3;
      std::string last;
      for (const int version : versions) {
        void* function = nullptr;
        CUdriverProcAddressQueryResult outcome{};
        const CUresult status = way < 3
                                    ? new_form(name.c_str(), &function, version, flags, &outcome)
                                    : old_form(name.c_str(), &function, version, flags);
        const std::string answer = forms.emplace(function, "unexported").first->second + ' ' +
                                   std::to_string(status) + ' ' + std::to_string(outcome);
        if (answer != last)
          std::printf("%s %d %d %s\n", name.c_str(), way, version, answer.c_str());
        last = answer;
      }
    }
    for (const auto& [function, symbol] : forms) {
      Dl_info place{};
      if (dladdr(function, &place) != 0 && std::string(place.dli_fname) != argv[1]) {
        std::fprintf(stderr, "wrapped %s\n", symbol.c_str());
      }
    }
  }
}
