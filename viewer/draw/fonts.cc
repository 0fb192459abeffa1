#include "viewer/draw/fonts.h"

#include <imgui.h>

#define EMBED_FILE(name, path)                                         \
  asm(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n" #name \
      "_end:\n"                                                        \
      ".popsection");                                                  \
  extern "C" __attribute__((visibility("hidden"))) const char name[], name##_end[]  // NOLINT

EMBED_FILE(regular_font, REGULAR_FONT);
EMBED_FILE(strong_font, STRONG_FONT);

namespace gpurewind::viewer {
namespace {

ImFont* AddFont(const char* begin, const char* end) {
  ImFontConfig config;
  config.FontDataOwnedByAtlas = false;
  return ImGui::GetIO().Fonts->AddFontFromMemoryTTF(const_cast<char*>(begin),
                                                    static_cast<int>(end - begin), 0, &config);
}

}  // namespace

Fonts LoadFonts() {
  return {AddFont(regular_font, regular_font_end), AddFont(strong_font, strong_font_end)};
}

}  // namespace gpurewind::viewer
