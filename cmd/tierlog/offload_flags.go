package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/clusterlog"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/offload"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// passFlags are the flags that offload and sidecar share.
type passFlags struct {
	archive     archiveFlags
	source      sourceFlag
	logDirs     logDirFlags
	filter      topicpattern.Filter
	cluster     clusterFlags
	options     tier.OffloadOptions
	bandwidth   int64
	recordsOnly bool
	// network is used with --source cluster.
	network clusterlog.Options
}

// register takes the default of --max-lag from f.options.
func (f *passFlags) register(cmd *cobra.Command) {
	f.options.Settle = 12 * time.Second
	// Without the cluster no topic's retention is known, so the pass assumes one hour.
	f.options.Retention = func(context.Context, []string) map[string]tier.Retention { return nil }
	flags := cmd.Flags()
	f.archive.registerPacking(flags)
	f.source.register(flags)
	f.logDirs.register(cmd)
	registerTopicFilter(flags, &f.filter)
	f.cluster.register(flags)
	f.archive.registerParallel(flags, &f.options.Parallel)
	flags.Var(setting.Duration(&f.options.Settle), "settle", "how long to wait for a running broker to checkpoint its high watermarks")
	flags.BoolVar(&f.options.Adopt, "adopt", false, "continue an archive that another cluster began, or whose keys are all lost")
	flags.Var(maxLag{setting.Duration(&f.options.MaxLag), &f.options.Active}, "max-lag",
		"also archive the active segment once a record has waited this long, or when retention could delete it; 0s archives it at once, off archives only rolled segments")
	flags.Var(setting.Size(&f.bandwidth), "bandwidth", "upload at most this much each second, such as 20MiB; 0 for no limit")
	flags.BoolVar(&f.recordsOnly, "records-only", false, "save no topic configs and group offsets, so that READ on the topics is the only ACL needed")
	f.network.BufferBytes = clusterlog.DefaultBufferBytes
	flags.Var(setting.Size(&f.network.BufferBytes), "buffer-bytes", "with --source cluster, the memory for batches that wait for their upload; an extent takes at most an eighth")
	flags.StringVar(&f.network.Rack, "rack", "", "with --source cluster, fetch from a follower in the rack of this `name` (default client.rack in --command-config)")
}

// checkSource checks the flags that depend on --source.
func (f *passFlags) checkSource(settings *setting.Settings) error {
	if err := f.source.check(settings, &f.logDirs, f.cluster); err != nil {
		return err
	}
	switch {
	case !f.source.isCluster() && !f.logDirs.given() && f.cluster.given():
		return exit.Usagef("--log-dir or --broker-config is required: give the broker's log.dirs or its server.properties, or read over the network with --source cluster")
	case !f.source.isCluster():
		return nil
	case f.network.BufferBytes < clusterlog.MinBufferBytes:
		return exit.Usagef("--buffer-bytes is %s: give at least %s", human.Size(f.network.BufferBytes), human.Size(clusterlog.MinBufferBytes))
	case !f.options.Active && settings.Origin("max-lag") != "":
		return exit.Usagef("%s is off, which archives only rolled segments, and --source cluster cannot see those: give a time, or 0s", settings.Origin("max-lag"))
	}
	f.options.Active = true
	return nil
}

// paths checks the settings, and returns the log directories, if they are the source.
func (f *passFlags) paths() ([]string, error) {
	// A number that was meant as MiB would quietly archive nothing.
	if f.bandwidth > 0 && f.bandwidth < 1000 {
		return nil, exit.Usagef("--bandwidth is %d bytes a second: give a unit, such as %dMiB", f.bandwidth, f.bandwidth)
	}
	if f.source.isCluster() {
		return nil, nil
	}
	paths, err := f.logDirs.paths()
	if err != nil {
		return nil, err
	}
	return paths, f.archive.CheckOutside(paths)
}

// open opens the archive with the metrics and the bandwidth limit.
func (f *passFlags) open(ctx context.Context, a *app, registry *metrics.Registry) (*tier.Archive, error) {
	layers := []config.Layer{registry.Layer}
	if f.bandwidth > 0 {
		limit := offload.Bandwidth{BytesPerSecond: f.bandwidth}
		if place, _ := config.ParseLocation(f.archive.Archive); place.Dir == "" {
			limit.S3Requests = 2 * f.options.Parallel // whole objects, and parts
		}
		layers = append(layers, limit.Layer)
	}
	return f.archive.open(ctx, a, layers...)
}

// job returns what the flags say to archive. The caller closes its Kafka, if it has one.
func (f *passFlags) job(a *app, registry *metrics.Registry) offload.Job {
	job := offload.Job{Filter: f.filter, ExcludeOrigin: a.settings.SharedOrigin("exclude"), Offload: f.options, RecordsOnly: f.recordsOnly, Metrics: registry.NewOffload()}
	if f.cluster.given() {
		job.Kafka = &cluster.Lazy{Bootstrap: f.cluster.bootstrap, CommandConfig: f.cluster.commandConfig}
	}
	if f.source.isCluster() {
		f.network.Filter, f.network.Connect = f.filter, func() (clusterlog.Kafka, error) { return job.Kafka.Connect() }
		job.Cluster = clusterlog.New(f.network)
	}
	return job
}

// holdHeap makes the collector run sooner with --source cluster, until the result is called.
// By default it would let the heap grow to twice the buffer.
func (f *passFlags) holdHeap() (undo func()) {
	if !f.source.isCluster() {
		return func() {}
	}
	before := debug.SetGCPercent(30)
	return func() { debug.SetGCPercent(before) }
}

// maxLag is a duration, or "off".
type maxLag struct {
	pflag.Value
	on *bool
}

func (m maxLag) Set(text string) error {
	*m.on = !isOff(text)
	if !*m.on {
		return nil
	}
	if err := m.Value.Set(text); err != nil {
		return fmt.Errorf("%w, or off", err)
	}
	return nil
}

func (m maxLag) String() string {
	if !*m.on {
		return "off"
	}
	return m.Value.String()
}

func isOff(text string) bool { return strings.EqualFold(strings.TrimSpace(text), "off") }
