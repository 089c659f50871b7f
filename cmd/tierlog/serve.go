package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/gateway"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/setting"
)

const (
	// serveAllowance is the memory for what --memory-bytes does not count: the runtime,
	// connections, manifests and groups.
	serveAllowance   = 64 << 20
	serveLeastMemory = 16 << 20
)

type serveCommand struct {
	*app
	archive                 archiveFlags
	logDirs                 logDirFlags
	options                 gateway.Options
	listen, advertise       string
	memoryBytes, cacheBytes int64
	onGap                   string
	tlsCert, tlsKey, users  string
	allowUnauthenticated    bool
	metricsListen, logLevel string
}

func newServeCommand(a *app) *cobra.Command {
	c := &serveCommand{
		app: a, memoryBytes: 256 << 20, onGap: "fail", logLevel: "info",
		options: gateway.Options{MaxRequestBytes: 1 << 20, MaxConnections: 1024, IdleTimeout: 10 * time.Minute},
	}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the archive to Kafka clients",
		Long: `Answer Kafka consumers from the archive, as a read-only cluster of one broker.
With --log-dir, each partition continues into the broker's replica. Committed
offsets are stored in the archive. Produce requests are refused.

It listens on loopback. Any other address needs --users, or else
--allow-unauthenticated. The users file is YAML, and its topics are regular
expressions for whole names:

  users:
    - {name: alice, password: secret, topics: [orders, "payments-.*"]}

Users sign in with SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN. It logs JSON on stderr,
and serves /metrics, /-/healthy and /-/ready.`,
		Example: `  tierlog serve --archive s3://backups/kafka
  tierlog serve --archive s3://backups/kafka --listen :9093 \
      --advertise history.example.com:9093 --users users.yaml \
      --tls-cert server.crt --tls-key server.key`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.noRetry = true // its clients retry, and need a prompt answer
	c.archive.registerWriter(flags)
	c.logDirs.register(cmd)
	flags.StringVar(&c.listen, "listen", "127.0.0.1:9092", "the `address` for Kafka clients")
	flags.StringVar(&c.advertise, "advertise", "", "the `address` that clients are told to connect to (default as --listen)")
	flags.Var(setting.Size(&c.memoryBytes), "memory-bytes", "the memory for all readers together: cache, read-ahead and replies")
	flags.Var(setting.Size(&c.cacheBytes), "cache-bytes", "how much of --memory-bytes is cache (default a quarter)")
	flags.Var(setting.Enum(&c.onGap, "fail", "skip"), "on-gap", "the `action` at a gap in the archive: fail the fetch, or skip")
	flags.StringVar(&c.tlsCert, "tls-cert", "", "require TLS, with the certificate chain in this PEM `file`")
	flags.StringVar(&c.tlsKey, "tls-key", "", "the PEM `file` with the key for --tls-cert")
	flags.StringVar(&c.users, "users", "", "require SASL, with the users and their topics in this YAML `file`")
	flags.BoolVar(&c.allowUnauthenticated, "allow-unauthenticated", false, "without --users, let anyone who can reach --listen read every topic")
	flags.Var(setting.Size(&c.options.MaxRequestBytes), "max-request-bytes", "close a connection that sends a larger request")
	flags.Var(setting.Int(&c.options.MaxConnections, 1, 1<<20), "max-connections", "refuse connections beyond this many")
	flags.Var(setting.Duration(&c.options.IdleTimeout), "idle-timeout", "close a connection that sends no request for this long")
	flags.StringVar(&c.metricsListen, "metrics-listen", "127.0.0.1:9465", "the `address` for metrics and probes, or off")
	flags.Var(setting.Enum(&c.logLevel, "debug", "info", "warn", "error"), "log-level", "the least `level` to log: debug, info, warn or error")
	return cmd
}

func (c *serveCommand) check() error {
	switch _, _, err := net.SplitHostPort(c.metricsListen); {
	case err != nil && !isOff(c.metricsListen):
		return exit.Usagef("--metrics-listen %q is not an address: use host:port, :9465 for every interface, or off", c.metricsListen)
	case c.memoryBytes < serveLeastMemory:
		return exit.Usagef("--memory-bytes must be at least 16MiB")
	case c.cacheBytes > c.memoryBytes-serveLeastMemory*3/4:
		return exit.Usagef("--cache-bytes must leave 12MiB of --memory-bytes for replies and read-ahead: lower it, or raise --memory-bytes")
	case c.options.MaxRequestBytes < 1<<10 || c.options.MaxRequestBytes > 100<<20:
		return exit.Usagef("--max-request-bytes must be from 1KiB to 100MiB")
	case c.options.IdleTimeout == 0:
		return exit.Usagef("--idle-timeout must be more than 0")
	case (c.tlsCert == "") != (c.tlsKey == ""):
		return exit.Usagef("--tls-cert and --tls-key go together: give both")
	}
	return nil
}

// addresses returns the address to listen on, and sets the advertised one. A host name
// is resolved only once, so the address that is checked here is the one that is bound.
func (c *serveCommand) addresses() (*net.TCPAddr, error) {
	host, _, err := net.SplitHostPort(c.listen)
	if err != nil {
		return nil, exit.Usagef("--listen %q is not an address: use host:port, or :9092 for every interface", c.listen)
	}
	address, err := net.ResolveTCPAddr("tcp", c.listen)
	switch {
	case err != nil:
		return nil, exit.Usagef("--listen: %w", err)
	case !address.IP.IsLoopback() && c.users == "" && !c.allowUnauthenticated:
		return nil, exit.Usagef("--listen %s would let anyone on the network read every topic: give --users, or --allow-unauthenticated", c.listen)
	case c.advertise == "" && (address.IP == nil || address.IP.IsUnspecified()):
		return nil, exit.Usagef("--listen %s is every interface, so give --advertise: the host:port at which clients reach this gateway", c.listen)
	case c.advertise == "":
		c.options.Host = host
		return address, nil
	}
	host, portText, err := net.SplitHostPort(c.advertise)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, exit.Usagef("--advertise %q is not an address that a client can connect to: use host:port", c.advertise)
	}
	c.options.Host, c.options.Port = host, int32(port)
	return address, nil
}

// readFiles loads the certificate and the users, and opens the log directories.
func (c *serveCommand) readFiles() (err error) {
	if c.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(c.tlsCert, c.tlsKey)
		if err != nil {
			return exit.Usagef("--tls-cert %s and --tls-key %s: %w", c.tlsCert, c.tlsKey, err)
		}
		c.options.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	if c.users != "" {
		text, err := os.ReadFile(c.users)
		if err != nil {
			return exit.Usagef("--users: %w", err)
		}
		c.options.Users, err = gateway.ReadUsers(bytes.NewReader(text))
		if err != nil {
			return exit.Usagef("--users %s: %w", c.users, err)
		}
	}
	c.options.Topics.Dirs, err = c.logDirs.openUnlessArchiveInside(c.archive.Settings)
	return err
}

func (c *serveCommand) run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	address, err := c.addresses()
	if err != nil {
		return err
	}
	if err := c.readFiles(); err != nil {
		return err
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(c.logLevel)); err != nil {
		return err
	}
	log, registry := slog.New(slog.NewJSONHandler(c.stderr, &slog.HandlerOptions{Level: level})), metrics.New()
	c.options.Logger, c.options.Registry = log, registry
	c.archive.Options.CacheBytes = cmp.Or(c.cacheBytes, c.memoryBytes/4)
	third := (c.memoryBytes - c.archive.Options.CacheBytes) / 3
	c.archive.Options.ReadAheadBytes = third
	c.options.Topics.MemoryBytes, c.options.Topics.SkipGaps = 2*third, c.onGap == "skip"
	archive, err := c.archive.open(ctx, c.app, registry.Layer)
	if err != nil {
		return err
	}
	defer archive.Close()
	registry.WatchCache(archive)
	// Without a limit the collector lets the heap grow to twice what is in use.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(c.memoryBytes + serveAllowance))

	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("--listen: %w; choose another address", err)
	}
	defer listener.Close()
	if c.options.Port == 0 {
		c.options.Port = int32(listener.Addr().(*net.TCPAddr).Port)
	}
	server := gateway.New(archive, c.options)
	defer server.Close()
	if !isOff(c.metricsListen) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.metricsListen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w; choose another address, or off", err)
		}
		defer registry.Serve(listener, log)()
		c.metricsListen = listener.Addr().String()
	}
	log.Info("serving", "address", listener.Addr().String(), "advertise", net.JoinHostPort(c.options.Host, strconv.Itoa(int(c.options.Port))),
		"archive", c.archive.Archive, "tls", c.options.TLS != nil, "sasl", c.options.Users != nil, "metrics", c.metricsListen)
	if !address.IP.IsLoopback() && c.options.TLS == nil {
		log.Warn("records and PLAIN passwords cross the network unencrypted: give --tls-cert and --tls-key")
	}
	// Start even if the store is down or the archive does not exist yet.
	var checking sync.WaitGroup
	checking.Go(func() {
		if err := archive.Check(ctx); err != nil && ctx.Err() == nil {
			log.Warn("the archive cannot be read yet: check --archive", "error", err)
		}
	})
	server.Serve(ctx, listener)
	checking.Wait()
	log.Info("stopped")
	return nil
}
