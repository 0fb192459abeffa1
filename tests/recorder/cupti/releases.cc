// Built as two releases of CUPTI that refuse every subscriber, and as a package that needs the
// newer.
#if defined(OLDER) || defined(NEWER)

#define REFUSE(name) \
  extern "C" int cupti##name() { return 999; }
REFUSE(ActivityDisable)
REFUSE(ActivityEnable)
REFUSE(ActivityFlushAll)
REFUSE(ActivityGetAttribute)
REFUSE(ActivityGetNextRecord)
REFUSE(ActivityGetNumDroppedRecords)
REFUSE(ActivityRegisterCallbacks)
REFUSE(ActivitySetAttribute)
REFUSE(EnableCallback)
REFUSE(EnableDomain)
REFUSE(GetCallbackName)
REFUSE(GetTimestamp)
REFUSE(Subscribe)
REFUSE(Unsubscribe)

extern "C" int cuptiGetVersion(unsigned* version) {
#ifdef OLDER
  *version = 22;
#else
  *version = 26;
#endif
  return 0;
}

#ifdef NEWER
REFUSE(ActivityEnableDriverApi)
#endif

#else

extern "C" int cuptiActivityEnableDriverApi();
extern "C" int Profile() { return cuptiActivityEnableDriverApi(); }

#endif
