// Runs an AOTInductor package (.pt2) or a TorchScript model, with no Python in the process.
//
//   serve LIBRARY MODEL INPUTS OUTPUTS
//
// LIBRARY is torch_inplace.build_info()["library"]. The last two are files of torch.save, each of a
// tuple of tensors. build.sh, beside this file, compiles it.
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <filesystem>
#include <fstream>
#include <iostream>

namespace {

c10::IValue run(const std::filesystem::path& model, const std::vector<c10::IValue>& inputs) {
  const c10::InferenceMode no_gradients;
  if (model.extension() != ".pt2") {
    const c10::IValue result = torch::jit::load(model.string()).forward(inputs);
    return result.isTuple() ? result : c10::ivalue::Tuple::create(result);
  }
  const auto tensors = c10::fmap(inputs, [](const c10::IValue& each) { return each.toTensor(); });
  const auto results = torch::inductor::AOTIModelPackageLoader(model.string()).run(tensors);
  return c10::ivalue::Tuple::create(c10::fmap<c10::IValue>(results));
}

}  // namespace

int main(int count, char** arguments) try {
  TORCH_CHECK(count == 5, "usage: serve LIBRARY MODEL INPUTS OUTPUTS");
  // Loading the library registers its operators.
  TORCH_CHECK(dlopen(arguments[1], RTLD_NOW), dlerror());
  std::ifstream in(arguments[3], std::ios::binary);
  TORCH_CHECK(in, "cannot read ", arguments[3]);
  const c10::IValue inputs = torch::jit::pickle_load({std::istreambuf_iterator<char>(in), {}});
  const std::vector<char> outputs =
      torch::jit::pickle_save(run(arguments[2], inputs.toTupleRef().elements().vec()));
  std::ofstream out(arguments[4], std::ios::binary);
  TORCH_CHECK(out.write(outputs.data(), outputs.size()).flush(), "cannot write ", arguments[4]);
} catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
