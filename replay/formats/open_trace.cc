#include "replay/formats/open_trace.h"

#include <algorithm>

#include "replay/formats/gzip.h"
#include "replay/formats/kineto.h"
#include "replay/trace/text.h"
#include "schema/trace_folder.h"

namespace gpurewind {
namespace {

Status ReadFile(const std::filesystem::path& path, Trace& trace) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  formats::Input input{file.bytes(), Printable(path.string())};
  formats::Decompressed plain;
  if (input.bytes.starts_with(formats::kGzipMagic)) {
    ASSIGN_OR_RETURN(plain, formats::Gunzip(input));
    input.bytes = plain.bytes;
    input.cut_off = plain.cut_off;
  }
  trace.facts[kOriginFact] = formats::kKinetoOrigin;
  return formats::ReadKineto(input, trace);
}

}  // namespace

Result<Trace> OpenTrace(const std::filesystem::path& path) {
  Trace trace;
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    ASSIGN_OR_RETURN(const auto files, schema::ListFiles(path, ""));
    for (const std::filesystem::path& file : files) RETURN_IF_ERROR(ReadFile(file, trace));
  } else {
    RETURN_IF_ERROR(ReadFile(path, trace));
  }
  Normalize(trace);
  return trace;
}

}  // namespace gpurewind
