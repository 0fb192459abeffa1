#include "base/secrets/secrets.h"

#include <gtest/gtest.h>

#include <random>

#include "schema/records.h"
#include "tests/support/run_command.h"

namespace gpurewind::test {
namespace {

// In each text, the secret is what stands between « and ».
void ExpectMasked(std::initializer_list<std::string> texts) {
  for (const std::string& marked : texts) {
    std::string text;
    std::string expected;
    bool is_secret = false;
    for (size_t at = 0; at < marked.size(); ++at) {
      if (marked[at] == '\xC2') {
        is_secret = marked[++at] == '\xAB';
        expected += is_secret ? "***" : "";
      } else {
        text += marked[at];
        if (!is_secret) expected += marked[at];
      }
    }
    EXPECT_EQ(MaskSecrets(text), expected);
    EXPECT_EQ(MaskSecrets(expected), expected);
  }
}

TEST(Secrets, InArguments) {
  ExpectMasked({
      "python train.py --hf_token «abc» --lr 3e-4",
      "train --api-key=«abc» --password «1234» --key «abc» --wandb_key «a1b2» --db-pass «Hunter2»",
      "train model.hub.token=«abc» +logger.wandb.api_key=«abc» secrets.openai=«abc» lr=0.1",
      "train --opts token=«abc»,lr=0.1,clientSecret=«a,b»",
      R"(train --config {"lr":0.1,"token":"«a b»","db":{"password": "«a\"b»"},"api_key":«12345»})",
      R"(sh -c train --config "{\"hf_token\": \"«abc»\", \"n\": 1}")",
      R"(sh -c HF_TOKEN=«abc» train --password '«a b»' && echo done)",
      "Command '['train', '--hf-token', '«abc»', '--steps', '3']' returned non-zero exit status 1.",
      "Namespace(hf_token='«abc»', api_keys=[«'a', 'b'»], tokenizer='gpt2')",
      "{'Authorization': b'Bearer «abc»'} [('x-api-key', '«abc»'), ('accept', 'text')]",
      R"('a\nhf_«AbCd1234EfGh5678IjKl9012MnOp345678»' token%3Dhf_«AbCd1234EfGh5678IjKl9012MnOp345678»)",
      "curl -u bob:«abc» https://example.org",
      "docker login -u bob -p «abc» example.org",
      "wandb login «0123456789abcdef0123456789abcdef01234567»",
  });
}

TEST(Secrets, InAssignments) {
  ExpectMasked({
      "+ export WANDB_API_KEY=«abc»",
      "++ AWS_SECRET_ACCESS_KEY=«/a+b/c»",
      "+ export 'PGPASSWORD=«a b»'",
      "declare -x MY_KEY=\"«abc»\"",
      "HF_TOKEN_2=«abc» HF_TOKEN_WRITE=«abc» DB_PASS=«abc»",
      "aws_secret_access_key = «abc»",
      "    os.environ[\"HF_TOKEN\"] = \"«abc»\"",
      "  password: «hunter»",
      "Server=db;AccountKey=«YWJj==»;Pooling=true",
      "load token=«abc» shard=3",
      "invalid token «a1b2c3d4e5f6a7b8c9» for this project",
  });
}

TEST(Secrets, InUrlsAndHeaders) {
  ExpectMasked({
      "postgres://bob:«p@ss»@db:5432/runs",
      "s3://bob:«a/b+c»@bucket/data",
      "git clone https://«abc»@example.org/a.git",
      "GET https://example.org/a?X-Amz-Credential=«a%2Fb»&X-Amz-Expires=60&X-Amz-Signature=«0f»",
      "GET https://example.org/a?a=[1]&sig=«abc»&key=«abc» failed",
      "+ curl -H 'Authorization: Bearer «abc»' -H \"X-Api-Key: «abc»\" example.org",
      "{'Authorization': 'Basic «YWJj»', 'Accept': 'text'}",
      "sent Bearer «abc.def» to the hub",
      "Cookie: «a=1; b=2»",
  });
}

// The prefixes stand apart, so that no scanner takes this file for a leak.
TEST(Secrets, ByTheirShapeAlone) {
  const std::string body = "«Qw3rTy7UiOp1AsDf5GhJk9LzXcV2bNm4Qw»";
  ExpectMasked({
      "fetch hf_" + body + " now",
      "(ghp_" + body + ")",
      "KeyError: 'sk-«proj-Qw3rTy7UiOp1_AsDf5GhJk9Lz-XcV2»'",
      "as AKIA«IOSFODNN7EXAMPLE».",
      "got eyJ«hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln» back",
      "-----BEGIN PRIVATE KEY-----" + body + "-----END PRIVATE KEY-----",
  });
}

TEST(Secrets, OrdinaryTextStays) {
  ExpectMasked({
      "run.py --tokenizer gpt2 --max_new_tokens 64 --max-tokens=5",
      "run.py --pad_token <pad> --eos_token END",
      "run.py --use_auth_token train.json --token_file /run/t --text_key body --image_key jpg",
      "run.py --hf_token --verbose --token $HF_TOKEN --key_dim 64 --join_key user_id",
      "run.py --secret false",
      "login ok; mkdir -p /data/out; ssh -p 2222",
      "loss_token=2.34567891, missing: ['api_key', 'model']",
      "pad_token_id=0 eos_token=</s> token=None loss_per_token=2.31 TOKENIZERS_PARALLELISM=false",
      "KeyError: 'key'",
      "KeyError: 'token'",
      "RuntimeError: Unexpected key: model.layers.10.self_attn.q_proj.weight",
      "RuntimeError: could not sample a token: CUDA out of memory",
      "cat: /run/secrets/token: No such file or directory",
      "cannot read password: [Errno 12] Cannot allocate memory",
      "secret_job.py: error: argument --token: expected one argument",
      "    token = tokenizer.decode(sorted(rows, key=len)[0])",
      "  File \"/home/a/secrets/api_key.py\", line 3, in get_token",
      "void at::native::sort<Key, 4>(cub::Key::Type const*, Token::Id) [with Key = long]",
      ("_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_"
       "11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_"),
      "hf_BertForSequenceClassification hf_hub_download sk-learn-run-2024-01-01",
      "tcp://10.0.0.1:29500 ssh://git@example.org/a https://example.org:443/@bob?page=2",
      "forward_pass: 12 ms, PWD=/home/a, token 17 of 512",
      "backend:native,max_split_size_mb:128",
  });
}

TEST(Secrets, AProcesssOwnValuesAreMaskedWhereverTheyStand) {
  const RunningCommand running(
      {"sh", "-c", "echo ready; sleep 600; true", "--password", "correct horse"},
      {"MY_TOKEN=Zebra42", "TLS_SECRET=line-one\nline-two", "SORT_KEY=Length", "USE_TOKEN=enabled",
       "SSH_KEY=/home/a/id", "DB_PASSWORD=mydatabase", "DB_URL=mysql://a:Otter77@host/db"});
  while (running.OutputSoFar().empty()) usleep(1000);
  LearnSecretsOf(running.pid());
  ExpectMasked({"no user x«Zebra42»x or «correct horse»", "«line-two»", "«Otter77»",
                "«mydatabase»://bob:«abc»@db", "Zebra43 Length enabled /home/a/id"});
}

TEST(Secrets, TimeIsLinear) {
  const auto time_for = [](std::string_view piece, size_t size) {
    std::string text;
    while (text.size() < size) text += piece;
    const Time start = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
    std::ignore = MaskSecrets(text);
    return schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - start;
  };
  for (const char* piece :
       {"key=", "key=\"", "a://b:", "sk-", "?sig=&", "token ", "login,", "a", " ", "\\",
        "PRIVATE KEY-----", "token=[", "key=a,", "curl -u ", "token: a "}) {
    EXPECT_LT(time_for(piece, 400'000), 40 * time_for(piece, 25'000) + 5'000'000) << piece;
  }
}

TEST(Secrets, AnyMixOfSignsIsRead) {
  const std::vector<std::string> pieces = {
      "token", "--key", "-p", "login", "secret", "=",      ":",   " ",  "\"",     "'",    "\\",
      ",",     "://",   "@",  "?",     "[",      "Bearer", "hf_", "x1", "cookie", "curl", "-u"};
  std::mt19937 random(1);
  for (int round = 0; round < 50'000; ++round) {
    std::string text;
    for (size_t count = random() % 9; count > 0; --count) text += pieces[random() % pieces.size()];
    const std::string masked = MaskSecrets(text);
    ASSERT_EQ(masked.substr(0, masked.find('*')), text.substr(0, masked.find('*'))) << text;
  }
}

}  // namespace
}  // namespace gpurewind::test
