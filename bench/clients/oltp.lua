-- sysbench's own oltp_read_write, which here prints the outcome of each transaction and ends when its input closes.
-- By itself sysbench either retries a failed transaction or exits.

require("oltp_read_write")

local ffi = require("ffi")
ffi.cdef([[
   struct moment { long seconds, nanoseconds; };
   struct watched { int descriptor; short events, happened; };
   int clock_gettime(int clock, struct moment *now);
   int poll(struct watched *descriptors, unsigned long count, int timeout);
]])
local CLOCK_MONOTONIC, POLLIN = 1, 1

local function milliseconds()
   local now = ffi.new("struct moment")
   ffi.C.clock_gettime(CLOCK_MONOTONIC, now)
   return tonumber(now.seconds) * 1e3 + tonumber(now.nanoseconds) / 1e6
end

local transaction, connected = event, true

local function attempt()
   if not connected then
      thread_init()
      connected = true
   end
   transaction()
end

function event()
   if ffi.C.poll(ffi.new("struct watched", 0, POLLIN, 0), 1, 0) > 0 then
      return true
   end
   local began = milliseconds()
   local worked = pcall(attempt)
   io.write(string.format("%s %.0f\n", worked and "committed" or "failed", milliseconds() - began))
   io.flush()
   if not worked and connected then
      -- Disconnecting rolls back what is left, which the next BEGIN would commit.
      pcall(thread_done)
      connected = false
   end
end
