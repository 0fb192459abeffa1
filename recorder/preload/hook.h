// Puts a wrapper in front of a library's function, however the job finds it.
//
// A job has three ways to a function, and GPUREWIND_HOOK serves all from one line:
//  - It is linked to it. The macro exports the symbol, and since this library is preloaded, the
//  loader
//    binds the job to that. The real function is found at the first call.
//  - It asks dlsym. This library wraps dlsym, and gives the wrapper in place of the real answer.
//  - It asks cuGetProcAddress, as the CUDA runtime does, by name and version. That is wrapped
//  alike.
//
// A Wrapper takes its type from the library's own header, so a handler that does not fit does not
// compile. Between the two stands a Layer, which knows the library: whether a file is its own, what
// a missing function returns, and whether this call is to be recorded at all.
//
// A wrapper always calls the function that the job would have got. recording.h has the other rules
// for code inside the job.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "recorder/preload/symbols.h"

#if !defined(__x86_64__)
#error "The preload library's assembly stubs are written for x86-64 only."
#endif

namespace gpurewind::recorder::preload {

// Each route has its own real function, since one process may load two versions of a library.
enum Route { kLinked, kLookedUp };

struct Hook {
  void* (*wrapper)();  // for the kLookedUp route
  const char* symbol;
  // Whether the library with this file name implements the function, and so gets the real one.
  bool (*is_owner)(std::string_view file_name);
  // A driver call's key in cuGetProcAddress.
  const char* name = symbol;
  int version = 0;
  bool per_thread = false;
  std::atomic<void*> real[2] = {};
};

std::span<Hook* const> AllHooks();

// What `caller` would have been linked to without this library; null if nothing defines it.
[[gnu::cold]] void* FindLinkedFunction(Hook& hook, const void* caller);

// What to give `caller`, who looked the hook's function up and was about to get `real`.
void* Substitute(Hook& hook, void* real, const void* caller);

// Says in the trace that calls through a function which the job looked up are not recorded.
void NoteUnknownEntryPoint(const char* name, int version);

// An intercepted call with its arguments bound, so that a handler need not pass them on.
template <typename Result>
class BoundCall {
 public:
  template <typename Closure>
  BoundCall(const Hook& hook, void* function, const void* caller, const Closure& closure)
      : hook_(hook),
        function_(function),
        caller_(caller),
        closure_(&closure),
        invoke_([](const void* bound) { return (*static_cast<const Closure*>(bound))(); }) {}

  Result operator()() const { return invoke_(closure_); }

  void Unbind() { closure_ = nullptr; }

  const Hook& hook() const { return hook_; }
  void* function() const { return function_; }
  const void* caller() const { return caller_; }

 private:
  const Hook& hook_;
  void* function_;
  const void* caller_;
  const void* closure_;
  Result (*invoke_)(const void*);
};

// A layer says who owns its functions, what they return if the real one is missing, and what its
// handlers get before the call's own arguments. This one's handlers always run, and get PlainCall.
struct PlainLayer {
  template <typename Function>
  struct PlainCall {
    Function real;
    const void* caller;
  };

  static constexpr int kMissing = -1;
  static bool IsOwner(std::string_view /*file_name*/) { return false; }

  template <typename Handler, typename Function, typename... Arguments>
  static auto Run(const Hook& /*hook*/, Function real, const void* caller, Arguments... arguments) {
    const PlainCall<Function> call{real, caller};
    return Handler::Run(call, arguments...);
  }
};

template <typename Function, typename Layer, typename Handler, Hook& kHook>
struct Wrapper;

template <typename Result, typename... Arguments, typename Layer, typename Handler, Hook& kHook>
struct Wrapper<Result (*)(Arguments...), Layer, Handler, kHook> {
  using Function = Result (*)(Arguments...);

  [[gnu::flatten]] static Result Linked(Arguments... arguments) {
    void* real = kHook.real[kLinked].load(std::memory_order_acquire);
    if (real == nullptr) real = FindLinkedFunction(kHook, __builtin_return_address(0));
    if (real == nullptr) return Result(Layer::kMissing);
    return Enter(real, __builtin_return_address(0), arguments...);
  }

  [[gnu::flatten]] static Result LookedUp(Arguments... arguments) {
    return Enter(kHook.real[kLookedUp].load(std::memory_order_acquire), __builtin_return_address(0),
                 arguments...);
  }

  static void* Address() { return reinterpret_cast<void*>(&LookedUp); }

  static Result Enter(void* real, const void* caller, Arguments... arguments) {
    if constexpr (requires { requires Layer::template kIsHot<Function>; }) {
      return Run(real, caller, arguments...);
    } else {
      return RunShared(real, caller, arguments...);
    }
  }

  // One copy serves both routes.
  [[gnu::noinline]] static Result RunShared(void* real, const void* caller,
                                            Arguments... arguments) {
    return Run(real, caller, arguments...);
  }

  static Result Run(void* real, const void* caller, Arguments... arguments) {
    return Layer::template Run<Handler>(kHook, reinterpret_cast<Function>(real), caller,
                                        arguments...);
  }
};

}  // namespace gpurewind::recorder::preload

// The export is a jump, so that its signature is written nowhere but in the vendor's header.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define GPUREWIND_HOOK(symbol, Function, Layer, handler, ...)                                   \
  namespace hook_##symbol {                                                                     \
    struct Handler {                                                                            \
      static auto Run(auto& call, auto... arguments) { return handler(call, arguments...); }    \
    };                                                                                          \
    extern Hook hook;                                                                           \
    using Hooked = Wrapper<Function, Layer, Handler, hook>;                                     \
    constinit Hook hook{&Hooked::Address, #symbol, &Layer::IsOwner __VA_OPT__(, ) __VA_ARGS__}; \
    [[gnu::used, gnu::section("gpurewind_hooks")]] constinit Hook* listed = &hook;              \
    extern "C" [[gnu::used]] constinit const std::type_identity_t<Function> linked_##symbol =   \
        &Hooked::Linked;                                                                        \
  }                                                                                             \
  asm(".pushsection .text; .globl " #symbol "; .type " #symbol ", @function; " #symbol          \
      ": endbr64; jmp *linked_" #symbol "(%rip); .size " #symbol ", . - " #symbol               \
      "; .popsection");
// NOLINTEND(bugprone-macro-parentheses)
