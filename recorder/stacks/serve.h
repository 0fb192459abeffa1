// Starts the programs that read stacks, on the supervisor's request. Yama lets a process admit one
// tracer and its descendants. The supervisor's include the whole job, so the job admits this one.
#pragma once

namespace gpurewind::recorder::stacks {

// Answers the StackRequests on standard input until that ends.
int Serve();

}  // namespace gpurewind::recorder::stacks
