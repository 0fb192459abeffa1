#pragma once

#include "recorder/doctor/doctor.h"

namespace gpurewind {

struct DoctorOptions : DoctorSetting {
  bool json = false;
};

int RunDoctor(const DoctorOptions& options);

}  // namespace gpurewind
