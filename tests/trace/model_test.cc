// Steps, roles and modules, on built traces.
#include <gmock/gmock.h>

#include "base/lists/model_facts.h"
#include "schema/scopes/code_traits.h"
#include "schema/scopes/kept_frames.h"
#include "schema/scopes/phases.h"
#include "tests/support/job_builder.h"
#include "trace/derived/roles.h"
#include "trace/derived/steps.h"
#include "trace/model/labels.h"

namespace gpurewind::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(SourceFiles, OneRuleSaysWhoseAFileIs) {
  const std::string graph = "/cache/p6/c" + std::string(51, 'p') + ".py";
  const std::pair<std::string, FileKind> files[] = {
      {"train.py", FileKind::kUsers},
      {"/home/me/torch/train.py", FileKind::kUsers},
      {"/home/me/lib/python_tools/a.py", FileKind::kUsers},
      {"<cell 3>", FileKind::kUsers},
      {"<ipython-input-3-ab12>", FileKind::kUsers},
      {"/env/lib/python3.11/site-packages/transformers/trainer.py", FileKind::kLibrary},
      {"/usr/lib/python3/dist-packages/unheard_of/model.py", FileKind::kLibrary},
      {R"(C:\env\Lib\site-packages\peft\lora.py)", FileKind::kLibrary},
      {"transformers/trainer.py", FileKind::kLibrary},
      {graph, FileKind::kLibrary},
      {"/env/lib/python3.11/site-packages/torch/nn/functional.py", FileKind::kFramework},
      {"/src/pytorch/torch/nn/functional.py", FileKind::kFramework},
      {R"(C:\env\Lib\site-packages\torch\nn\functional.py)", FileKind::kFramework},
      {R"(C:\Python311\Lib\runpy.py)", FileKind::kFramework},
      {"/usr/lib64/python3.12/contextlib.py", FileKind::kFramework},
      {"/env/bin/accelerate", FileKind::kFramework},
      {"<frozen runpy>", FileKind::kFramework}};
  for (const auto& [file, kind] : files) EXPECT_EQ(KindOfFile(file), kind) << file;
  EXPECT_EQ(ShortPath(files[5].first), "transformers/trainer.py");
  EXPECT_EQ(GraphIdOf(graph), "cppppppp");
}

TEST(SourceFiles, AStackKeepsTheInnermostLibraryLinesAndTheUsers) {
  const auto kept = [](std::string_view kinds) {
    schema::KeptFrames<size_t> frames;
    for (size_t i = 0; i < kinds.size(); ++i) {
      frames.Add(i, static_cast<FileKind>(std::string_view("flu").find(kinds[i])));
    }
    return std::vector(frames.frames().begin(), frames.frames().end());
  };
  EXPECT_THAT(kept("fflflulfu"), ElementsAre(2, 4, 5, 8));
  EXPECT_THAT(kept("llllllu"), ElementsAre(0, 1, 2, 3, 6));
  EXPECT_THAT(kept("fful"), ElementsAre(2));
  EXPECT_THAT(kept("ff"), ElementsAre(0, 1));
}

TEST(SourceFiles, ASiteHasTheLibrarysLineAndTheUsers) {
  Names names;
  const StackId stack = names.InternStack(
      {{names.Intern("/env/site-packages/transformers/loss/loss_utils.py"), names.Intern("loss"),
        63},
       {names.Intern("/env/site-packages/transformers/trainer.py"), names.Intern("train"), 9},
       {names.Intern("/home/me/train.py"), names.Intern("<module>"), 32}});
  EXPECT_EQ(BriefSite(names, SiteOf(names, stack)),
            "transformers/loss/loss_utils.py:63 (train.py:32)");
}

TEST(SourceFiles, WhoeverCallsAModelDoesNotDecideWhatItsMemoryIsFor) {
  schema::CodeTraits traits;
  traits.AddCaller(schema::TraitsOfFrame("torch/nn/modules/module.py", "_call_impl"));
  traits.AddCaller(schema::TraitsOfFrame("transformers/modeling_utils.py", "from_pretrained"));
  EXPECT_EQ(traits.purpose, Purpose::Unknown);

  traits = schema::TraitsOfFrame("torch/serialization.py", "load");
  EXPECT_EQ(traits.purpose, Purpose::Loading);
  traits.AddCaller(schema::TraitsOfFrame("transformers/modeling_utils.py", "from_pretrained"));
  EXPECT_EQ(traits.purpose, Purpose::Parameters);
}

TEST(Modules, FoldOverRepeatedLayers) {
  EXPECT_EQ(FoldedModule("model.layers.17.mlp.up_proj"), "model.layers.*.mlp");
  EXPECT_EQ(FoldedModule("model.layers.7"), "model.layers.*");
  EXPECT_EQ(FoldedModule("stages.2.10.conv1.inner"), "stages.*.*.conv1");
  EXPECT_EQ(FoldedModule("model.fc2"), "model.fc2");
}

class ModelJob : public testing::Test {
 protected:
  uint64_t Allocate(int64_t bytes, Purpose purpose = Purpose::Unknown, std::string_view op = "") {
    job_.Memory(MemoryAction::Allocate, ++now_, ++address_ << 20, bytes);
    const StackId line = names_.InternStack({{names_.Intern("job.py"), 0, 1}});
    process_.memory.back().stack =
        names_.InternScope(line, {.op = names_.Intern(op), .phase = phase_, .purpose = purpose});
    return address_ << 20;
  }
  void Free(uint64_t address) { job_.Memory(MemoryAction::Free, ++now_, address, kUnknownSize); }
  void Fail() { job_.Memory(MemoryAction::OutOfMemory, ++now_, 0, kGiB); }

  void Enter(Phase phase) {
    const Time now = JobBuilder::At(++now_);
    if (schema::HasRanges(phase_)) process_.ranges.back().end = now;
    phase_ = phase;
    if (schema::HasRanges(phase))
      process_.ranges.push_back({.start = now, .kind = schema::RangeKindOf(phase)});
  }

  void Update(int32_t number) {
    for (const Phase phase : {Phase::Forward, Phase::Backward, Phase::Optimizer, Phase::Between}) {
      Enter(phase);
    }
    marks_.push_back({JobBuilder::At(++now_), number, StepUnit::Optimizer, 0});
  }

  std::vector<std::string_view> Roles() {
    Normalize(process_);
    std::vector<std::string_view> words;
    for (const MemoryRole role : RolesOf(BlockHistory::OfDevice(process_, 0), names_)) {
      words.push_back(kRoleWords[static_cast<size_t>(role)]);
    }
    return words;
  }

  std::vector<Range> Steps() {
    Normalize(process_);
    FindSteps(process_, names_, marks_);
    std::vector<Range> steps;
    std::ranges::copy_if(process_.ranges, std::back_inserter(steps),
                         [](const Range& range) { return range.kind == RangeKind::Step; });
    return steps;
  }

  Trace trace_;
  Names& names_ = trace_.names;
  JobBuilder job_{trace_, 1};
  Process& process_ = job_.process;
  std::vector<StepMark> marks_;
  Phase phase_ = Phase::Setup;
  Time now_ = 0;
  uint64_t address_ = 0;
};

TEST_F(ModelJob, WhatDoesNotOutliveItsPassIsTemporary) {
  Allocate(4000, Purpose::Parameters);
  Allocate(9000);  // a data set
  Enter(Phase::Forward);
  Free(Allocate(700));
  const uint64_t saved = Allocate(800);
  Enter(Phase::Backward);
  const uint64_t flowing = Allocate(800);
  const uint64_t gradient = Allocate(4000);
  Free(flowing), Free(saved);
  Enter(Phase::Optimizer);
  Allocate(4000);
  Free(Allocate(4000));
  Enter(Phase::Between);
  Free(gradient);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "other", "temporary", "activations", "temporary",
                                   "gradients", "optimizer", "temporary"));
}

TEST_F(ModelJob, UnwindingMakesNothingTemporary) {
  Allocate(4000, Purpose::Parameters);
  Enter(Phase::Forward);
  const uint64_t saved = Allocate(800);
  Fail();
  Free(saved);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "activations"));
}

TEST_F(ModelJob, InAPassThatFailedGradientsAreKnownByTheirSize) {
  Allocate(4000, Purpose::Parameters);
  Allocate(800);  // the batch
  Enter(Phase::Backward);
  Allocate(800), Allocate(4000);
  Fail();
  Enter(Phase::Between);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "other", "temporary", "gradients"));
}

TEST_F(ModelJob, InAnUpdateThatFailedStateIsKnownByItsOperator) {
  Enter(Phase::Optimizer);
  Allocate(4000, Purpose::Unknown, "aten::zeros_like");
  Allocate(4000, Purpose::Unknown, "aten::_foreach_sqrt");
  Fail();
  Enter(Phase::Between);
  EXPECT_THAT(Roles(), ElementsAre("optimizer", "temporary"));
}

TEST_F(ModelJob, AFileHoldsTheWeightsOnlyIfTheModelHasNoneOfItsOwn) {
  Allocate(100, Purpose::Parameters);  // a buffer
  Allocate(4000, Purpose::Loading), Allocate(5000, Purpose::Loading);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "parameters", "parameters"));
  Allocate(4000, Purpose::Parameters);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "other", "other", "parameters"));
}

TEST_F(ModelJob, AResumedOptimizerKeepsTheFilesTensors) {
  process_.facts[kOptimizerFact] = "AdamW";
  Allocate(4000, Purpose::Parameters);
  Allocate(4000, Purpose::Loading);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "other"));
  Allocate(4000, Purpose::Loading), Allocate(4000, Purpose::Loading);
  EXPECT_THAT(Roles(), ElementsAre("parameters", "other", "optimizer", "optimizer"));
}

TEST_F(ModelJob, WithNoModelThereAreNoRoles) {
  Allocate(4000);
  EXPECT_THAT(Roles(), IsEmpty());
}

TEST_F(ModelJob, TheStepThatFailedIsNotCounted) {
  Update(1), Update(2);
  Enter(Phase::Forward);
  EXPECT_EQ(Steps().size(), 3);
  EXPECT_EQ(CompletedSteps(process_), 2);
  EXPECT_EQ(StepAt(process_, JobBuilder::At(now_ + 1)), 3);
}

TEST_F(ModelJob, MicroBatchesBeforeTheFirstUpdateAreTheFirstStep) {
  process_.facts[kStepUnitFact] = "optimizer";
  for (int batch = 0; batch < 5; ++batch) Enter(Phase::Forward), Enter(Phase::Backward);
  EXPECT_EQ(Steps().size(), 1);
  EXPECT_EQ(CompletedSteps(process_), 0);
  EXPECT_EQ(StepAt(process_, JobBuilder::At(now_)), 1);
}

TEST_F(ModelJob, AStepOfTwoOptimizersEndsWithTheSecond) {
  for (const int32_t number : {1, 1, 2, 2, 3}) Update(number);
  const std::vector<Range> steps = Steps();
  ASSERT_EQ(steps.size(), 3);
  EXPECT_EQ(steps[1].end, marks_[3].time);
  EXPECT_EQ(CompletedSteps(process_), 2);
}

TEST_F(ModelJob, AnEvaluationIsPartOfNoStep) {
  Update(1);
  for (int batch = 0; batch < 3; ++batch) Enter(Phase::Evaluation);
  const Time evaluated = JobBuilder::At(now_ + 1);
  Update(2);
  EXPECT_EQ(Steps().at(1).start, evaluated);
}

TEST_F(ModelJob, AnOptimizerGoesBeforeRangesAroundMicroBatches) {
  Update(1);
  for (const Time at : {1, 2, 3}) {
    process_.ranges.push_back({JobBuilder::At(at), JobBuilder::At(at) + 1, names_.Intern("batch")});
  }
  EXPECT_EQ(Steps().size(), 1);
  EXPECT_EQ(StepUnitOf(process_), StepUnit::Optimizer);
}

TEST_F(ModelJob, TheLayersOfTwoStepsAreNotSixtyFourSteps) {
  const auto launch = [&](std::initializer_list<const char*> kernels) {
    for (const char* name : kernels) now_ += 10, job_.Launch(0, now_, now_ + 2, now_ + 3, name);
  };
  for (int step = 0; step < 2; ++step) {
    for (int layer = 0; layer < 32; ++layer) launch({"norm", "attend", "expand", "shrink"});
    for (int layer = 0; layer < 32; ++layer) launch({"shrink'", "expand'", "attend'", "norm'"});
  }
  EXPECT_THAT(Steps(), IsEmpty());
}

}  // namespace
}  // namespace gpurewind::test
