// What other programs on an X display do to a window, and xdotool cannot.
#pragma once

#include <string>

namespace gpurewind::viewer {

// Empty if nobody owns the clipboard. `display` is such as ":5".
std::string ReadClipboard(const std::string& display);

// Drops a file on the window under the pointer, as a file manager does.
void DropFile(const std::string& display, const std::string& path);

}  // namespace gpurewind::viewer
