#include "trace/model/torch_options.h"

#include <algorithm>
#include <cctype>

namespace gpurewind::inline trace {
namespace {

bool IsWellFormed(std::string_view option) {
  return std::ranges::all_of(option, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_.:,[]>").find(letter) != std::string::npos;
  });
}

}  // namespace

std::vector<std::string> SplitOptions(std::string_view text) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char letter : text) {
    depth += (letter == '[' ? 1 : 0) - (letter == ']' ? 1 : 0);
    if (letter == ',' && depth == 0) {
      items.emplace_back();
    } else if (letter != ' ') {
      items.back() += letter;
    }
  }
  std::erase(items, "");
  return items;
}

TorchOptions::TorchOptions(std::string_view text) {
  for (const std::string& item : SplitOptions(text)) {
    const size_t colon = item.find(':');
    if (colon != item.npos && IsWellFormed(item))
      Set(item.substr(0, colon), item.substr(colon + 1));
  }
}

std::string_view TorchOptions::ValueOf(std::string_view key) const {
  const auto item = std::ranges::find(items_, key, [](const auto& each) { return each.first; });
  return item != items_.end() ? std::string_view(item->second) : std::string_view();
}

void TorchOptions::Set(std::string_view key, std::string_view value) {
  std::erase_if(items_, [&](const auto& each) { return each.first == key; });
  items_.emplace_back(key, value);
}

std::string TorchOptions::ToString() const {
  std::string text;
  for (const auto& [key, value] : items_) {
    text.append(text.empty() ? "" : ",").append(key).append(":").append(value);
  }
  return text;
}

}  // namespace gpurewind::inline trace
