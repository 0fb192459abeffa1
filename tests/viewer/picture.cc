#include "tests/viewer/picture.h"

#include <arpa/inet.h>
#include <png.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tests/support/files.h"

namespace gpurewind::viewer {

Picture Picture::FromPng(const std::filesystem::path& path) {
  png_image image{.version = PNG_IMAGE_VERSION};
  if (!png_image_begin_read_from_file(&image, path.c_str()))
    throw std::runtime_error(image.message);
  image.format = PNG_FORMAT_RGBA;
  Picture picture{static_cast<int>(image.width), static_cast<int>(image.height),
                  std::vector<Color>(image.width * image.height)};
  if (!png_image_finish_read(&image, nullptr, picture.pixels.data(), 0, nullptr)) {
    throw std::runtime_error(image.message);
  }
  return picture;
}

// An XWD file: a header of big-endian words, a colour map, and the pixels.
Picture Picture::FromXvfb(const std::filesystem::path& frame_buffer) {
  enum { kHeaderSize = 0, kWidth = 4, kHeight = 5, kBitsPerPixel = 11, kColors = 19 };
  constexpr size_t kColorSize = 12;
  const std::string file = test::ReadFile(frame_buffer);
  if (file.size() < 100) throw std::runtime_error("no XWD header");
  const auto field = [&](int index) {
    uint32_t word = 0;
    std::memcpy(&word, &file[4 * index], 4);
    return static_cast<int>(ntohl(word));
  };
  Picture picture{field(kWidth), field(kHeight),
                  std::vector<Color>(field(kWidth) * field(kHeight))};
  const size_t start = field(kHeaderSize) + field(kColors) * kColorSize;
  if (field(kBitsPerPixel) != 32 || start + 4 * picture.pixels.size() > file.size()) {
    throw std::runtime_error("not a 32-bit XWD picture");
  }
  std::memcpy(picture.pixels.data(), &file[start], 4 * picture.pixels.size());
  for (Color& pixel : picture.pixels) pixel = Rgb(pixel & 0xFFFFFF);
  return picture;
}

Picture Picture::Crop(int left, int top, int right, int bottom) const {
  Picture part{right - left, bottom - top};
  for (int y = top; y < bottom; ++y) {
    const auto row = pixels.begin() + y * width;
    part.pixels.insert(part.pixels.end(), row + left, row + right);
  }
  return part;
}

Patch Picture::Find(Color color) const {
  Patch patch{0, width, height, 0, 0};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      if (pixels[y * width + x] != color) continue;
      patch = {patch.pixels + 1, std::min(patch.left, x), std::min(patch.top, y),
               std::max(patch.right, x + 1), y + 1};
    }
  }
  return patch.pixels > 0 ? patch : Patch{};
}

int Picture::FindLine(Color color) const {
  std::vector<int> counts(width);
  for (size_t i = 0; i < pixels.size(); ++i) counts[i % width] += pixels[i] == color;
  const auto most = std::ranges::max_element(counts);
  return *most > height / 3 ? static_cast<int>(most - counts.begin()) : -1;
}

}  // namespace gpurewind::viewer
