#pragma once

#include "recorder/doctor/doctor.h"

namespace gpurewind::cli {

struct DoctorOptions : recorder::DoctorSetting {
  bool json = false;
};

int RunDoctor(const DoctorOptions& options);

}  // namespace gpurewind::cli
