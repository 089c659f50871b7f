package testenv

import (
	"net"
	"testing"
)

func TestFreeAddrCanBeListenedOnButNotReservedAgain(t *testing.T) {
	addr := FreeAddr(t)
	if reserve(t, addr) == nil {
		t.Errorf("%s was reserved twice", addr)
	}
	listener, err := net.Listen("tcp", addr)
	must(t, err)
	must(t, listener.Close())
}
