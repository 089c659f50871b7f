package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Linux and macOS give outgoing connections, and listeners on port 0, only
// ports above this range.
const (
	lowestPort  = 10000
	highestPort = 32767
)

// FreeAddr returns a loopback host:port on which nothing listens. No other
// test, in any process, gets it until this one ends, so a server may take its
// time to start there, and may stop and start again.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var err error
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", lowestPort+rand.IntN(highestPort-lowestPort+1))
		err = reserve(t, addr)
		if err == nil {
			return addr
		}
	}
	t.Fatalf("found no free port: %v", err)
	return ""
}

// reserve holds the UDP port of addr until the test ends, as a lock on the TCP
// port of the same number, which must be free.
func reserve(t testing.TB, addr string) error {
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = lock.Close() })
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
