// What the functions on a Python stack, and the names of operators, say of a PyTorch job's doings.
// The recorder and the importers share it, so nothing here throws.
#pragma once

#include "base/lists/source_files.h"
#include "base/units.h"
#include "schema/enums_generated.h"

namespace gpurewind::schema {

struct PurposeRule {
  std::string_view path;      // how its ShortPath begins
  std::string_view function;  // empty for any
  Purpose purpose;
};

// The innermost frame that matches decides, so Unknown excepts a part of what follows it.
// clang-format off
inline constexpr PurposeRule kPurposeRules[] = {
    {"torch/nn/modules/", "_apply", Purpose::Parameters},
    {"torch/nn/modules/", "__init__", Purpose::Parameters},
    {"torch/nn/modules/", "flatten_parameters", Purpose::Parameters},
    {"torch/nn/parameter.py", "", Purpose::Parameters},
    {"transformers/core_model_loading.py", "", Purpose::Parameters},
    {"transformers/", "from_pretrained", Purpose::Parameters},
    {"transformers/", "resize_token_embeddings", Purpose::Parameters},
    {"diffusers/", "from_pretrained", Purpose::Parameters},
    {"accelerate/", "set_module_tensor_to_device", Purpose::Parameters},
    {"peft/", "cast_adapter_dtype", Purpose::Parameters},
    {"peft/", "prepare_model_for_kbit_training", Purpose::Parameters},
    {"torch/serialization.py", "", Purpose::Loading},
    {"safetensors/", "", Purpose::Loading},
    {"torch/optim/", "__init__", Purpose::OptimizerState},
    {"torch/optim/", "_init_group", Purpose::OptimizerState},
    {"torch/optim/", "load_state_dict", Purpose::OptimizerState},
    {"torch/nn/parallel/replicate.py", "", Purpose::Parameters},
    // DDP's buckets
    {"torch/distributed/utils.py", "_to_kwargs", Purpose::Unknown},
    {"torch/distributed/utils.py", "_sync_params_and_buffers", Purpose::Unknown},
    {"torch/nn/parallel/", "_sync_buffers", Purpose::Unknown},
    {"torch/nn/parallel/", "_ddp_init_helper", Purpose::Gradients},
    {"torch/nn/parallel/", "_pre_forward", Purpose::Gradients},
    // FSDP's shards, what it gathers, and what it reduces
    {"torch/distributed/", "_init_sharded_param", Purpose::Parameters},
    {"torch/distributed/", "reset_sharded_param", Purpose::Parameters},
    {"torch/distributed/", "_move_states_to_device", Purpose::Parameters},
    {"torch/distributed/", "_init_param_handle_from_module", Purpose::Parameters},
    {"torch/distributed/", "unshard", Purpose::Parameters},
    {"torch/distributed/", "_unshard", Purpose::Parameters},
    {"torch/distributed/", "wait_for_unshard", Purpose::Parameters},
    {"torch/distributed/", "to_sharded_post_forward", Purpose::Parameters},
    {"torch/distributed/", "foreach_reduce", Purpose::Gradients},
    {"torch/distributed/", "foreach_reduce_scatter", Purpose::Gradients},
    {"torch/distributed/", "to_accumulated_grad_if_needed", Purpose::Gradients},
    {"torch/distributed/", "_reduce_grad", Purpose::Gradients},
};

inline constexpr std::pair<std::string_view, Technique> kTechniqueFiles[] = {
    {"torch/utils/checkpoint.py", Technique::Checkpointing},
    {"deepspeed/runtime/activation_checkpointing/", Technique::Checkpointing},
    {"torch/_dynamo/output_graph.py", Technique::Compilation},
    {"torch/_functorch/_aot_autograd/", Technique::Compilation},
    {"torch/nn/parallel/distributed.py", Technique::Ddp},
    {"torch/distributed/fsdp/_fully_shard/", Technique::Fsdp2},
    {"torch/distributed/_composable/fsdp/", Technique::Fsdp2},
    {"torch/distributed/fsdp/_flat_param.py", Technique::Fsdp},
};
// clang-format on

struct CodeTraits {
  // Joins a stack's frames, innermost first.
  constexpr void AddCaller(const CodeTraits& caller) {
    if (caller.is_decided || caller.purpose != Purpose::Unknown) Decide(caller.purpose);
    techniques |= caller.techniques;
    for (const auto flag :
         {&CodeTraits::in_model, &CodeTraits::in_optimizer, &CodeTraits::in_closure,
          &CodeTraits::in_loader, &CodeTraits::in_backward, &CodeTraits::in_autograd_function,
          &CodeTraits::recomputes, &CodeTraits::scales_loss, &CodeTraits::unscales,
          &CodeTraits::updates_scale}) {
      this->*flag |= caller.*flag;
    }
  }

  constexpr void Decide(Purpose found) {
    if (is_decided) return;
    if (found != Purpose::Unknown) purpose = found;
    is_decided = found != Purpose::Loading;  // a caller may say what is loaded
  }

  Purpose purpose = Purpose::Unknown;
  bool is_decided = false;  // so that outer frames have no say in the purpose
  uint8_t techniques = 0;
  bool in_model = false;
  bool in_optimizer = false;  // or in what prepares the gradients for it
  bool in_closure = false;    // as far as names tell: the forward pass that an optimizer calls
  bool in_loader = false;
  bool in_backward = false;
  bool in_autograd_function = false;
  bool recomputes = false;
  bool scales_loss = false;
  bool unscales = false;
  bool updates_scale = false;
};

constexpr CodeTraits TraitsOfFrame(std::string_view file, std::string_view function) {
  const std::string_view path = ShortPath(file);
  const auto is_in = [&](std::string_view part) { return source_files::Begins(path, part); };
  CodeTraits traits;
  for (const PurposeRule& rule : kPurposeRules) {
    if ((rule.function.empty() || rule.function == function) && is_in(rule.path)) {
      traits.Decide(rule.purpose);
    }
  }
  for (const auto& [part, technique] : kTechniqueFiles) {
    if (is_in(part)) traits.techniques |= Bit(technique);
  }
  if (IsCompiledGraph(file)) traits.techniques |= Bit(Technique::Compilation);
  traits.in_model =
      IsCompiledGraph(file) || (function == "_call_impl" && is_in("torch/nn/modules/"));
  // Whoever called the model did not ask for what it allocates.
  if (traits.in_model) traits.Decide(Purpose::Unknown);
  const bool in_scaler = is_in("torch/") && path.ends_with("grad_scaler.py");
  traits.scales_loss = in_scaler && function == "scale";
  traits.unscales = in_scaler && (function == "unscale_" || function == "step");
  traits.updates_scale = in_scaler && function == "update";
  traits.in_optimizer = is_in("torch/optim/") || is_in("torch/nn/utils/clip_grad.py") ||
                        traits.unscales || traits.updates_scale;
  traits.in_closure = function.find("closure") != std::string_view::npos;
  traits.in_loader = is_in("torch/utils/data/");
  traits.in_backward = function == "_engine_run_backward" && is_in("torch/autograd/");
  traits.in_autograd_function = (function == "apply" && is_in("torch/autograd/function.py")) ||
                                (function == "forward" && is_in("torch/_functorch/_aot_autograd/"));
  traits.recomputes =
      (function == "recompute_fn" || function == "backward") && is_in("torch/utils/checkpoint.py");
  return traits;
}

enum class OperatorKind : uint8_t {
  kOther,
  kFactory,  // makes a tensor from nothing
  kUpload,   // or another conversion
  kLayer,    // the work of a model, with or without modules
};

constexpr OperatorKind KindOfOperator(std::string_view name) {
  if (!name.starts_with("aten::")) return OperatorKind::kOther;
  name.remove_prefix(std::string_view("aten::").size());
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (is_among({"empty", "zeros", "ones", "full", "rand", "randn", "randint", "randperm"})) {
    return OperatorKind::kFactory;
  }
  if (is_among({"to", "_to_copy", "copy_"})) return OperatorKind::kUpload;
  return is_among({"linear", "matmul", "mm", "bmm", "addmm", "einsum", "embedding", "conv1d",
                   "conv2d", "conv3d", "scaled_dot_product_attention"})
             ? OperatorKind::kLayer
             : OperatorKind::kOther;
}

// The autograd engine and compiled regions put ranges of their own among the operators.
constexpr bool NamesOperator(std::string_view name) {
  return name.find("::") != std::string_view::npos && !name.starts_with("autograd::") &&
         !name.starts_with("torch::");
}

}  // namespace gpurewind::schema
