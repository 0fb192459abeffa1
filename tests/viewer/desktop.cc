#include "tests/viewer/desktop.h"

#include <X11/Xlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>

namespace gpurewind::viewer {
namespace {

class Client {
 public:
  explicit Client(const std::string& name) : display_(XOpenDisplay(name.c_str()), XCloseDisplay) {
    if (!display_) throw std::runtime_error("cannot open display " + name);
    window_ = XCreateSimpleWindow(display(), DefaultRootWindow(display()), 0, 0, 1, 1, 0, 0, 0);
  }

  Display* display() const { return display_.get(); }
  Window window() const { return window_; }
  Atom Named(const char* name) const { return XInternAtom(display(), name, False); }

  XEvent Await(int type) const {
    XEvent event{};
    while (event.type != type) XNextEvent(display(), &event);
    return event;
  }

  // The first word of each message is its sender.
  void Tell(Window target, const char* message, const std::array<Atom, 4>& words) const {
    XEvent event{
        .xclient = {
            .type = ClientMessage, .window = target, .message_type = Named(message), .format = 32}};
    event.xclient.data.l[0] = static_cast<long>(window_);
    std::ranges::copy(words, &event.xclient.data.l[1]);
    XSendEvent(display(), target, False, NoEventMask, &event);
  }

 private:
  std::unique_ptr<Display, int (*)(Display*)> display_;
  Window window_;
};

}  // namespace

std::string ReadClipboard(const std::string& display) {
  const Client client(display);
  const Atom property = client.Named("PASTED");
  XConvertSelection(client.display(), client.Named("CLIPBOARD"), client.Named("UTF8_STRING"),
                    property, client.window(), CurrentTime);
  if (client.Await(SelectionNotify).xselection.property == None) return "";
  Atom type = None;
  int format = 0;
  unsigned long length = 0;
  unsigned long left = 0;
  unsigned char* bytes = nullptr;
  XGetWindowProperty(client.display(), client.window(), property, 0, 1 << 20, True, AnyPropertyType,
                     &type, &format, &length, &left, &bytes);
  std::string text(bytes, bytes + length);
  XFree(bytes);
  return text;
}

void DropFile(const std::string& display, const std::string& path) {
  constexpr Atom kVersion = 5;
  const Client client(display);
  Window root = None;
  Window target = None;
  int place = 0;
  unsigned buttons = 0;
  XQueryPointer(client.display(), DefaultRootWindow(client.display()), &root, &target, &place,
                &place, &place, &place, &buttons);
  XSetSelectionOwner(client.display(), client.Named("XdndSelection"), client.window(), CurrentTime);
  client.Tell(target, "XdndEnter", {kVersion << 24, client.Named("text/uri-list")});
  client.Tell(target, "XdndDrop", {});

  const XSelectionRequestEvent asked = client.Await(SelectionRequest).xselectionrequest;
  const std::string list = "file://" + path + "\r\n";
  XChangeProperty(client.display(), asked.requestor, asked.property, asked.target, 8,
                  PropModeReplace, reinterpret_cast<const unsigned char*>(list.data()),
                  static_cast<int>(list.size()));
  XEvent reply{.xselection = {.type = SelectionNotify,
                              .requestor = asked.requestor,
                              .selection = asked.selection,
                              .target = asked.target,
                              .property = asked.property}};
  XSendEvent(client.display(), asked.requestor, False, NoEventMask, &reply);
  client.Await(ClientMessage);
}

}  // namespace gpurewind::viewer
