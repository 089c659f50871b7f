package main

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

func TestServeRefusesWrongSettingsAtStart(t *testing.T) {
	dir := t.TempDir()
	users := filepath.Join(dir, "users.yaml")
	writeFile(t, users, "users: [{name: alice}]")
	for args, want := range map[string]string{
		"--listen 9092":             "host:port",
		"--advertise 0.0.0.0:9092":  "--advertise",
		"--advertise history":       "host:port",
		"--tls-cert a.pem":          "--tls-key",
		"--memory-bytes 1MiB":       "16MiB",
		"--max-request-bytes 1GiB":  "100MiB",
		"--idle-timeout 0s":         "--idle-timeout",
		"--users " + users:          `"alice" has no password`,
		"--users " + users + ".old": "no such file",
	} {
		tierlog(t, exit.Usage, append([]string{"serve", "--archive", dir}, strings.Fields(args)...)...).says(want)
	}
}

func TestOnlyLoopbackIsServedWithoutBeingAsked(t *testing.T) {
	for _, c := range []struct {
		command serveCommand
		want    string
	}{
		{serveCommand{listen: "127.0.0.1:9092"}, ""},
		{serveCommand{listen: "[::1]:9092"}, ""},
		{serveCommand{listen: "192.0.2.1:9092"}, "--allow-unauthenticated"},
		{serveCommand{listen: ":9092", advertise: "127.0.0.1:9092"}, "--allow-unauthenticated"},
		{serveCommand{listen: "192.0.2.1:9092", users: "users.yaml"}, ""},
		{serveCommand{listen: ":9092", users: "users.yaml"}, "--advertise"},
		{serveCommand{listen: "[::]:9092", allowUnauthenticated: true}, "--advertise"},
		{serveCommand{listen: "0.0.0.0:9092", allowUnauthenticated: true, advertise: "history:9092"}, ""},
	} {
		if _, err := c.command.addresses(); (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("--listen %s: got %v, want %q", c.command.listen, err, c.want)
		}
	}
}

func TestServeAdvertisesWhatItIsToldAndStopsCleanly(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	address := testenv.FreeAddr(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var stderr strings.Builder
	status := make(chan int, 1)
	args := []string{"serve", "--archive", s.archive, "--listen", address, "--advertise", "localhost:19092", "--metrics-listen", "off"}
	go func() { status <- run(ctx, args, nil, nil, io.Discard, &stderr) }()
	client, err := kgo.NewClient(kgo.SeedBrokers(address))
	must(t, err)
	defer client.Close()
	var resp *kmsg.MetadataResponse
	testenv.Eventually(t, func() (err error) {
		resp, err = kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		return err
	})
	if b := resp.Brokers[0]; b.Host != "localhost" || b.Port != 19092 || len(resp.Topics) != 1 || *resp.Topics[0].Topic != "orders" {
		t.Errorf("got %+v", resp)
	}
	stop()
	if got := <-status; got != int(exit.Done) || !strings.Contains(stderr.String(), `"msg":"serving","address":"`+address) {
		t.Errorf("status %d:\n%s", got, &stderr)
	}
}
