package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

func TestServeRefusesWrongSettingsAtStart(t *testing.T) {
	dir := t.TempDir()
	users := filepath.Join(dir, "users.yaml")
	writeFile(t, users, "users: [{name: alice}]")
	logDir, cached := t.TempDir(), "--disk-cache-bytes 1GiB --disk-cache-dir "
	writeFile(t, filepath.Join(logDir, "meta.properties"), "")
	for args, want := range map[string]string{
		"--disk-cache-dir " + dir:                     "--disk-cache-bytes",
		"--disk-cache-bytes 1GiB":                     "--disk-cache-dir",
		cached + dir + " --disk-cache-max-age 0s":     "at least 1s",
		cached + filepath.Join(logDir, "a", "b"):      "only the broker may use",
		cached + users:                                "not a directory",
		"--listen 9092":                               "host:port",
		"--advertise 0.0.0.0:9092":                    "--advertise",
		"--advertise history":                         "host:port",
		"--tls-cert a.pem":                            "--tls-key",
		"--memory-bytes 1MiB":                         "16MiB",
		"--max-request-bytes 1GiB":                    "100MiB",
		"--idle-timeout 0s":                           "--idle-timeout",
		"--max-refresh-interval 10ms":                 "1s",
		"--offsets-retention 7s":                      "1m",
		"--history orders":                            "NAME=TOPIC:ID",
		"--history old=orders:bmV3LXRvcGljLWlkLTAwMQ": "--history",
		"--users " + users:                            `"alice" has no password`,
		"--users " + users + ".old":                   "no such file",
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

func TestAHashedPasswordAndAReplacedCertificateWorkWithoutARestart(t *testing.T) {
	dir, address := t.TempDir(), testenv.FreeAddr(t)
	users, certificate, key := filepath.Join(dir, "users.yaml"), filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	// setUp writes the files, and returns a client that accepts only that certificate.
	setUp := func(password string) *kgo.Client {
		var hashes strings.Builder
		if status := run(t.Context(), []string{"hash-password"}, nil, strings.NewReader(password+"\r\n"), &hashes, io.Discard); status != 0 {
			t.Fatalf("hash-password: exit status %d", status)
		}
		writeFile(t, users, "users:\n  - name: alice\n    "+hashes.String())
		public, private, err := ed25519.GenerateKey(nil)
		must(t, err)
		template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		must(t, err)
		keyDER, err := x509.MarshalPKCS8PrivateKey(private)
		must(t, err)
		text, roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), x509.NewCertPool()
		roots.AppendCertsFromPEM(text)
		writeFile(t, certificate, string(text))
		writeFile(t, key, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
		client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
			kgo.SASL(scram.Auth{User: "alice", Pass: password}.AsSha512Mechanism()))
		must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	first := setUp("sécret: #1")
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() {
		run(ctx, []string{"serve", "--archive", t.TempDir(), "--listen", address, "--metrics-listen", "off", "--users", users, "--tls-cert", certificate, "--tls-key", key},
			nil, nil, io.Discard, io.Discard)
	})
	testenv.Eventually(t, func() error { return first.Ping(ctx) })
	second := setUp("another")
	testenv.Eventually(t, func() error { return second.Ping(ctx) })

	for _, input := range []string{"", "\n", "one\ntwo\n"} {
		if status := run(ctx, []string{"hash-password"}, nil, strings.NewReader(input), io.Discard, io.Discard); status != int(exit.Usage) {
			t.Errorf("hash-password of %q: exit status %d", input, status)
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

func TestARestartedGatewayReadsFromItsDiskCache(t *testing.T) {
	s, cacheDir := newSite(t), t.TempDir()
	s.offload(exit.Done, "--topics orders")
	want := len(testenv.ParseRecords(t, s.kafkaRead("orders-0", "read_uncommitted", 0, s.rolledEnd("orders-0"))))
	// replay returns the metrics of a new gateway, after a consumer has read a partition.
	replay := func() string {
		address, metrics := testenv.FreeAddr(t), testenv.FreeAddr(t)
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		var serving sync.WaitGroup
		defer serving.Wait()
		defer stop()
		serving.Go(func() {
			run(ctx, []string{"serve", "--archive", s.archive, "--listen", address, "--metrics-listen", metrics, "--disk-cache-dir", cacheDir, "--disk-cache-bytes", "16MiB"},
				nil, nil, io.Discard, io.Discard)
		})
		client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().AtStart()}}))
		must(t, err)
		defer client.Close()
		for got := 0; got < want; {
			got += client.PollFetches(ctx).NumRecords()
			must(t, ctx.Err())
		}
		reply, err := http.Get("http://" + metrics + "/metrics")
		must(t, err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		must(t, err)
		return string(text)
	}
	for _, counter := range []string{"hits", "misses"} {
		text := replay()
		if none := regexp.MustCompile(`tierlog_disk_cache_(hits|misses)_total 0\n`).FindAllStringSubmatch(text, -1); len(none) != 1 || none[0][1] != counter {
			t.Errorf("%q are zero, want only the %s", none, counter)
		}
	}
}
