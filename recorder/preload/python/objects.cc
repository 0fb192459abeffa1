#include "recorder/preload/python/objects.h"

#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload::python {
namespace {

// In a type's flags.
constexpr unsigned long kIsInteger = 1UL << 24;
constexpr unsigned long kIsString = 1UL << 28;
constexpr unsigned long kIsDictionary = 1UL << 29;

struct Api {
  const char* (*running_thread_state)();
  int (*disable_collection)();
  int (*enable_collection)();
  unsigned long (*flags_of)(Object type);
  Object (*builtins)();
  Object (*imported)();
  Object (*new_reference_to_dictionary)(Object, void*);
  Object (*item)(Object dictionary, const char* key);
  ssize_t (*dictionary_size)(Object);
  int (*next)(Object dictionary, ssize_t* position, Object* key, Object* value);
  Object (*call_method)(Object, const char* name, const char* format, ...);
  ssize_t (*list_size)(Object);
  Object (*list_item)(Object, ssize_t);
  Object (*method_self)(Object);
  long (*as_long)(Object, int* overflow);
  void (*release)(Object);
  void (*clear_error)();
  Object type_type;
  Object method_type;
  bool is_complete;
};

constinit Api api{};
constinit std::atomic<bool> has_looked = false;

void FindApi() {
  const auto find = [](const char* name, auto& symbol) {
    return FindSymbol(RTLD_DEFAULT, name, symbol);
  };
  api.is_complete =
      (find("PyThreadState_GetUnchecked", api.running_thread_state) ||
       find("_PyThreadState_UncheckedGet", api.running_thread_state)) &&
      find("PyGC_Disable", api.disable_collection) && find("PyGC_Enable", api.enable_collection) &&
      find("PyType_GetFlags", api.flags_of) && find("PyEval_GetBuiltins", api.builtins) &&
      find("PyImport_GetModuleDict", api.imported) &&
      find("PyObject_GenericGetDict", api.new_reference_to_dictionary) &&
      find("PyDict_GetItemString", api.item) && find("PyDict_Size", api.dictionary_size) &&
      find("PyDict_Next", api.next) && find("PyObject_CallMethod", api.call_method) &&
      find("PyList_Size", api.list_size) && find("PyList_GetItem", api.list_item) &&
      find("PyMethod_Self", api.method_self) && find("PyLong_AsLongAndOverflow", api.as_long) &&
      find("Py_DecRef", api.release) && find("PyErr_Clear", api.clear_error) &&
      find("PyType_Type", api.type_type) && find("PyMethod_Type", api.method_type);
}

bool Is(Object object, unsigned long flag) {
  return object != nullptr && (api.flags_of(TypeOf(object)) & flag) != 0;
}

Object ItemOf(Object dictionary, const char* key) {
  return Is(dictionary, kIsDictionary) ? api.item(dictionary, key) : nullptr;
}

}  // namespace

bool HoldsGil(const Frame& innermost) {
  static constinit std::atomic<bool> is_ready = false;
  if (!is_ready.load(std::memory_order_acquire)) {
    if (has_looked.exchange(true)) return false;
    FindApi();
    is_ready.store(true, std::memory_order_release);
  }
  return innermost && api.is_complete &&
         api.running_thread_state() == innermost.python().this_thread_state();
}

Inspection::Inspection(const Frame& innermost)
    : layout_(*innermost.python().layout), was_collecting_(api.disable_collection() != 0) {}

Inspection::~Inspection() {
  if (was_collecting_) api.enable_collection();
}

Object Inspection::Builtin(const char* name) const { return ItemOf(api.builtins(), name); }

Object Inspection::Imported(const char* name) const { return ItemOf(api.imported(), name); }

Object Inspection::Attribute(Object object, const char* name) const {
  if (object == nullptr) return nullptr;
  const Object dictionary = api.new_reference_to_dictionary(object, nullptr);
  if (dictionary == nullptr) {
    api.clear_error();
    return nullptr;
  }
  const Object value = ItemOf(dictionary, name);
  api.release(dictionary);  // the object keeps it
  return value;
}

Object Inspection::SelfOf(Object method) const {
  return method != nullptr && TypeOf(method) == api.method_type ? api.method_self(method) : nullptr;
}

ssize_t Inspection::SizeOf(Object dictionary) const {
  return Is(dictionary, kIsDictionary) ? api.dictionary_size(dictionary) : 0;
}

bool Inspection::Next(Object dictionary, ssize_t& position, Object& key, Object& value) const {
  return dictionary != nullptr && api.next(dictionary, &position, &key, &value) != 0;
}

std::string_view Inspection::TextOf(Object string, std::span<char> buffer) const {
  return Is(string, kIsString) ? Encode(layout_, string, buffer) : std::string_view();
}

long Inspection::NumberOf(Object integer) const {
  int overflow = 0;
  return Is(integer, kIsInteger) ? api.as_long(integer, &overflow) : -1;
}

Object Inspection::FindSubclass(Object type, bool (*is_wanted)(const Inspection&, Object)) const {
  if (type == nullptr) return nullptr;
  // Through `type` itself, which no metaclass can override.
  const Object subclasses = api.call_method(api.type_type, "__subclasses__", "(O)", type);
  if (subclasses == nullptr) {
    api.clear_error();
    return nullptr;
  }
  Object found = nullptr;
  for (ssize_t i = 0; found == nullptr && i < api.list_size(subclasses); ++i) {
    const Object subclass = api.list_item(subclasses, i);
    found = is_wanted(*this, subclass) ? subclass : FindSubclass(subclass, is_wanted);
  }
  api.release(subclasses);
  return found;
}

}  // namespace gpurewind::recorder::preload::python
