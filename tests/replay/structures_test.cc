// The containers that were written for speed, each beside the standard one that it stands in for.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "base/run_column.h"
#include "base/sort_nearly_sorted.h"
#include "replay/allocators/free_set.h"
#include "replay/engine/host_actions.h"
#include "trace/derived/stream_order.h"
#include "trace/model/flat_map.h"

namespace gpurewind {
namespace {

TEST(FlatMap, AgreesWithAnOrderedMap) {
  std::mt19937 random(1);
  FlatMap<int> map;
  std::map<std::pair<uint64_t, uint32_t>, int> expected;
  for (int step = 0; step < 50'000; ++step) {
    const FlatKey key{random() % 700 << 21, static_cast<uint32_t>(random() % 3)};
    const auto entry = expected.find({key.number, key.scope});
    const int* found = map.Find(key);
    ASSERT_EQ(found != nullptr ? *found : -1, entry != expected.end() ? entry->second : -1);
    if (random() % 2 == 0) {
      map[key] = expected[{key.number, key.scope}] = step;
    } else {
      ASSERT_EQ(map.Take(key).has_value(), expected.erase({key.number, key.scope}) == 1);
    }
  }
}

TEST(FreeSet, AgreesWithAnOrderedSetAsItGrowsAndEmpties) {
  using Tuple = std::tuple<int64_t, uint64_t, Index>;
  const auto tuple = [](const replay::FreeSet::Key* key) {
    return key != nullptr ? Tuple(key->size, key->address, key->block) : Tuple(-1, 0, 0);
  };
  std::mt19937 random(1);
  replay::FreeSet set;
  std::set<Tuple> expected;
  const auto at = [&](auto entry) { return entry != expected.end() ? *entry : tuple(nullptr); };
  for (int step = 0; step < 30'000; ++step) {
    const replay::FreeSet::Key key{static_cast<int64_t>(random() % 40), random() % 16 << 60,
                                   static_cast<Index>(random() % 4)};
    ASSERT_EQ(tuple(set.AtLeast(key)), at(expected.lower_bound(tuple(&key))));
    ASSERT_EQ(tuple(set.After(key)), at(expected.upper_bound(tuple(&key))));
    ASSERT_EQ(tuple(set.Largest()), expected.empty() ? tuple(nullptr) : *expected.rbegin());
    const bool grows = step / 5000 % 2 == 0;
    if (grows && expected.insert(tuple(&key)).second) set.Insert(key);
    if (!grows && !expected.empty()) {
      const replay::FreeSet::Key gone =
          *(set.AtLeast(key) != nullptr ? set.AtLeast(key) : set.Largest());
      set.Erase(gone);
      expected.erase(tuple(&gone));
    }
  }
  EXPECT_TRUE(set.All().empty());
}

TEST(SortNearlySorted, IsAStableSortHoweverFarRowsAreFromTheirPlaces) {
  std::mt19937 random(1);
  for (const uint32_t disorder : {1, 3, 50, 5000}) {
    for (const uint32_t count : {0, 1, 16, 17, 1000}) {
      std::vector<std::pair<uint32_t, uint32_t>> rows(count);
      for (uint32_t i = 0; i < count; ++i) rows[i] = {i / 3 + random() % disorder, i};
      const std::set expected(rows.begin(), rows.end());
      SortNearlySorted(rows, &std::pair<uint32_t, uint32_t>::first);
      EXPECT_TRUE(std::ranges::equal(rows, expected)) << disorder << ' ' << count;
    }
  }
}

TEST(RunColumn, AgreesWithAVectorForRunsOfEveryLength) {
  std::mt19937 random(1);
  for (const uint32_t usual_run : {1, 3, 64, 500}) {
    RunColumn<int> column;
    std::vector<int> expected;
    for (int value = 0; expected.size() < 5000; value += random() % usual_run == 0 ? 1 : 0) {
      column.Append(value);
      expected.push_back(value);
    }
    ASSERT_EQ(column.size(), expected.size());
    for (size_t row = 0; row < expected.size(); ++row) ASSERT_EQ(column[row], expected[row]) << row;
  }
}

TEST(HostActionList, GivesBackStepsWithNumbersOfEverySize) {
  std::mt19937_64 random(1);
  const auto up_to = [&](int bits) { return random() >> (63 - random() % bits); };
  const auto or_none = [&](uint64_t value) {
    return random() % 2 == 0 ? static_cast<Index>(value) : kNoIndex;
  };
  replay::HostActionList list;
  EXPECT_TRUE(list.begin() == list.end());
  std::vector<replay::HostAction> expected;
  for (Index index = 1; expected.size() < 5000; index += random() % 2 == 0 ? 1 : up_to(18)) {
    expected.push_back({.index = index,
                        .row = static_cast<Index>(up_to(32)),
                        .work = or_none(up_to(32)),
                        .starts_after = or_none(random() % index),
                        .issues_after = or_none(random() % index),
                        .think = static_cast<Time>(up_to(61)),
                        .cost = static_cast<Time>(up_to(61)),
                        .kind = static_cast<replay::HostAction::Kind>(random() % 4),
                        .waits = random() % 2 == 0,
                        .may_pace = random() % 2 == 0});
    list.Append(expected.back());
  }
  std::vector<replay::HostAction> read;
  for (const replay::HostAction& step : list) read.push_back(step);
  EXPECT_TRUE(read == expected);
}

TEST(WorkLists, KeepListsOfEveryLength) {
  const std::vector<std::vector<Index>> lists = {{},     {},  {0}, {3, 1}, {3, 1},
                                                 {3, 2}, {7}, {7}, {},     {4, 5, 6}};
  WorkLists kept;
  for (const std::vector<Index>& list : lists) kept.Append(list);
  ASSERT_EQ(kept.size(), lists.size());
  for (size_t i = 0; i < lists.size(); ++i) EXPECT_TRUE(std::ranges::equal(kept[i], lists[i]));
}

}  // namespace
}  // namespace gpurewind
