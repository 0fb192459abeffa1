// Tables that need no C++ run-time library. All are valid when zeroed, never throw, and on running
// out of memory forget an entry instead of ending the job.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <optional>
#include <type_traits>

namespace gpurewind::recorder::preload {

class Mutex {
 public:
  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E37'79B9'7F4A'7C15;
  return hash ^ (hash >> 32);
}

// A handle, address or enumerator as a number.
template <typename T>
uint64_t Word(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<uintptr_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <typename... Values>
uint64_t HashOf(Values... values) {
  uint64_t hash = 1;
  ((hash = Mix(hash, Word(values))), ...);
  return hash;
}

// An object that lives as long as the process, or null.
template <typename T>
T* NewForever() {
  void* memory = std::malloc(sizeof(T));
  return memory != nullptr ? new (memory) T() : nullptr;
}

// A map for the launch path: finding takes no lock. Keys are not 0, and a zero value means absent.
template <typename Value>
class SharedIndex {
 public:
  Value Find(uint64_t key) const {
    Table* table = table_.load(std::memory_order_acquire);
    if (table == nullptr) [[unlikely]]
      return {};
    const Entry& entry = table->Probe(key);
    if (entry.key.load(std::memory_order_acquire) != key) [[unlikely]]
      return {};
    return entry.value.load(std::memory_order_acquire);
  }

  // False if there is no room.
  bool Set(uint64_t key, Value value) {
    mutex_.lock();
    Table* table = table_.load();
    const bool is_new = table == nullptr || table->Probe(key).key.load() != key;
    if (is_new && (table == nullptr || table->IsFull())) table = Grow(table);
    if (table != nullptr) table->Put(key, value);
    mutex_.unlock();
    return table != nullptr;
  }

  template <typename Predicate>
  void ForgetIf(Predicate&& is_stale) {
    mutex_.lock();
    Table* table = table_.load();
    for (size_t i = 0; table != nullptr && i < table->size; ++i) {
      std::atomic<Value>& value = table->entries()[i].value;
      if (value.load() != Value{} && is_stale(value.load())) value.store({});
    }
    mutex_.unlock();
  }

 private:
  static constexpr size_t kMaxSize = 1 << 21;
  static constexpr size_t kMaxSparseSize = 1 << 13;

  struct Entry {
    std::atomic<uint64_t> key;
    std::atomic<Value> value;
  };

  struct Table {
    Entry* entries() { return reinterpret_cast<Entry*>(this + 1); }

    Entry& Probe(uint64_t key) {
      for (size_t i = Mix(0, key);; ++i) {
        Entry& entry = entries()[i & (size - 1)];
        const uint64_t found = entry.key.load(std::memory_order_acquire);
        if (found == key || found == 0) [[likely]]
          return entry;
      }
    }

    // A second probe is a mispredicted branch, so a table is kept sparse while that costs little.
    bool IsFull() const { return used * (size < kMaxSparseSize ? 8 : 2) >= size; }

    void Put(uint64_t key, Value value) {
      Entry& entry = Probe(key);
      used += entry.key.load() == 0;
      entry.value.store(value);
      entry.key.store(key);
    }

    size_t size;
    size_t used;
  };

  // The old table is never freed, since a reader may be in it. All together are smaller than the
  // new one.
  Table* Grow(Table* old) {
    const size_t size = old != nullptr ? old->size * 2 : 64;
    if (size > kMaxSize) return nullptr;
    auto* table = static_cast<Table*>(std::calloc(1, sizeof(Table) + size * sizeof(Entry)));
    if (table == nullptr) return nullptr;
    table->size = size;
    for (size_t i = 0; old != nullptr && i < old->size; ++i) {
      const Entry& entry = old->entries()[i];
      if (entry.value.load() != Value{}) table->Put(entry.key.load(), entry.value.load());
    }
    table_.store(table);
    return table;
  }

  Mutex mutex_;
  std::atomic<Table*> table_ = nullptr;
};

// A map for keys that come and go, such as addresses. Keys are not 0.
template <typename Value>
class LockedMap {
 public:
  void Set(uint64_t key, const Value& value) {
    mutex_.lock();
    if (key != 0 && (used_ * 2 < size_ || Grow())) {
      Entry& entry = entries_[Probe(key)];
      used_ += entry.key == 0;
      entry = {key, value};
    }
    mutex_.unlock();
  }

  // Lets `change` edit the value, and removes it if that returns true. Gives the edited value.
  template <typename Change>
  std::optional<Value> Update(uint64_t key, Change&& change) {
    std::optional<Value> result;
    mutex_.lock();
    if (const size_t at = used_ > 0 ? Probe(key) : 0; used_ > 0 && entries_[at].key != 0) {
      const bool remove = change(entries_[at].value);
      result = entries_[at].value;
      if (remove) Remove(at);
    }
    mutex_.unlock();
    return result;
  }

  std::optional<Value> Find(uint64_t key) {
    return Update(key, [](Value&) { return false; });
  }
  std::optional<Value> Take(uint64_t key) {
    return Update(key, [](Value&) { return true; });
  }

  template <typename Predicate>
  void RemoveIf(Predicate&& should_go) {
    mutex_.lock();
    for (size_t i = 0; i < size_; ++i) {
      while (entries_[i].key != 0 && should_go(entries_[i].key, entries_[i].value)) Remove(i);
    }
    mutex_.unlock();
  }

 private:
  struct Entry {
    uint64_t key;
    Value value;
  };

  size_t Home(uint64_t key) const { return Mix(0, key) & (size_ - 1); }

  size_t Probe(uint64_t key) const {
    size_t at = Home(key);
    while (entries_[at].key != key && entries_[at].key != 0) at = (at + 1) & (size_ - 1);
    return at;
  }

  // Moves later entries back over the hole, so that no probe stops short of them.
  void Remove(size_t hole) {
    const size_t mask = size_ - 1;
    for (size_t at = (hole + 1) & mask; entries_[at].key != 0; at = (at + 1) & mask) {
      if (((at - Home(entries_[at].key)) & mask) < ((at - hole) & mask)) continue;
      entries_[hole] = entries_[at];
      hole = at;
    }
    entries_[hole].key = 0;
    --used_;
  }

  bool Grow() {
    const size_t old_size = size_;
    const size_t size = old_size > 0 ? old_size * 2 : 64;
    Entry* old = entries_;
    auto* entries = static_cast<Entry*>(std::calloc(size, sizeof(Entry)));
    if (entries == nullptr) return false;
    entries_ = entries;
    size_ = size;
    for (size_t i = 0; i < old_size; ++i) {
      if (old[i].key != 0) entries_[Probe(old[i].key)] = old[i];
    }
    std::free(old);
    return true;
  }

  Mutex mutex_;
  Entry* entries_ = nullptr;
  size_t size_ = 0;
  size_t used_ = 0;
};

}  // namespace gpurewind::recorder::preload
