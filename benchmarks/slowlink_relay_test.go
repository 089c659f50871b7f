package benchmarks

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachMessageIsHeldAndThenPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, from := net.Pipe()
		to, server := net.Pipe()
		sent := "PUT /a HTTP/1.1\r\ncontent-LENGTH: 8000000\r\n\r\n" + strings.Repeat("x\r\n\r\n", 1_600_000) + "GET /a HTTP/1.1\r\n\r\n"
		go func() {
			defer client.Close()
			_, _ = io.WriteString(client, sent) // what is lost shows below
		}()
		go func() {
			defer to.Close()
			_ = relay(to, from, latency, unlimited()) // it ends with io.EOF
		}()
		start := time.Now()
		got, err := io.ReadAll(server)
		if took := time.Since(start).Round(time.Millisecond); err != nil || string(got) != sent || took != (30+100+30)*time.Millisecond {
			t.Errorf("%d of %d bytes in %v: %v", len(got), len(sent), took, err)
		}
	})
}
