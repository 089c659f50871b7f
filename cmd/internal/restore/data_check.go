package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

// Besides its records, a partition takes a share for indexes, and some small files.
const (
	indexShare     = 100
	smallFileBytes = 64 << 10
)

// HasCluster reports whether a log directory is a broker's.
func HasCluster(dir string) (bool, error) {
	_, err := os.Stat(filepath.Join(dir, "meta.properties"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// BrokerData finds the partitions of a stopped broker whose topics match and have a plan.
func BrokerData(ctx context.Context, archive *tier.Archive, plans Plans, logDirs []string, matches func(topic string) bool) (*Data, error) {
	dirs, err := logdir.Open(logDirs...)
	if err != nil {
		return nil, err
	}
	partitions, err := dirs.Partitions(ctx)
	if err != nil {
		return nil, err
	}
	d, loaded := new(Data), map[string]*Plan{"": nil}
	for _, p := range partitions {
		topic, _ := p.Name()
		if !matches(topic) || d.skips(topic) {
			continue
		}
		if err := d.addPartition(ctx, plans, p, loaded); err != nil {
			if err := d.skip(topic, err); err != nil {
				return nil, err
			}
		}
	}
	for _, plan := range d.Plans {
		if err := plan.measureGrowth(ctx, archive); err != nil {
			return nil, err
		}
	}
	if len(d.Replicas) > 0 {
		if err := d.addSkippedEarlier(ctx, plans, partitions, matches); err != nil {
			return nil, err
		}
	}
	return d, d.checkDisks()
}

// addPartition adds a broker's partition if its topic has a plan. loaded keeps
// the plans by topic id, with nil for a topic that has none.
func (d *Data) addPartition(ctx context.Context, plans Plans, p *logdir.Partition, loaded map[string]*Plan) error {
	topic, n := p.Name()
	dir := filepath.Dir(p.Path())
	site, err := inspect(dir, topic, n)
	if err != nil {
		return err
	}
	plan, known := loaded[site.TopicID]
	if !known {
		if plan, err = plans.Load(ctx, site.TopicID); err == nil {
			d.Plans = append(d.Plans, plan)
		} else if !errors.Is(err, tier.ErrNotArchived) {
			return fmt.Errorf("%s: %w", p.Path(), err)
		}
		loaded[site.TopicID] = plan
	}
	if plan == nil || plan.Name != topic || int(n) >= len(plan.Partitions) {
		d.Unplanned = append(d.Unplanned, filepath.Base(p.Path()))
		return nil
	}
	if err := checkOwner(p.Path()); err != nil {
		return err
	}
	r := &Replica{LogDir: dir, TopicID: site.TopicID, Plan: plan, Part: plan.Partitions[n]}
	return d.add(r, site, "stop its producers, delete the topic and begin again with restore topics, or leave it out with --exclude")
}

// addSkippedEarlier adds the topics that restore topics skipped on this broker's cluster.
func (d *Data) addSkippedEarlier(ctx context.Context, plans Plans, partitions []*logdir.Partition, matches func(topic string) bool) error {
	// Every replica tells the cluster's id, but one without a plan may be damaged.
	first := d.Replicas[0]
	i := slices.IndexFunc(partitions, func(p *logdir.Partition) bool {
		topic, _ := p.Name()
		return topic == first.Plan.Name
	})
	state, err := partitions[i].State(ctx)
	if err != nil {
		return err
	}
	earlier, err := plans.skippedEarlier(ctx, state.ClusterID, func(topic string) bool { return matches(topic) && !d.skips(topic) }, d.Plans)
	d.Skipped = append(d.Skipped, earlier...)
	return err
}

// checkOwner refuses to leave a broker with files that it cannot write, as sudo would.
func checkOwner(path string) error {
	var dir unix.Stat_t
	if err := unix.Stat(path, &dir); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if dir.Uid != 0 && int(dir.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to user %d, who could not write to what user %d restores: run this as the broker's user", path, dir.Uid, os.Geteuid())
	}
	return nil
}

func inspect(dir, topic string, partition int32) (engine.InstallSite, error) {
	site, err := engine.InspectInstall(dir, topic, partition)
	if errors.Is(err, engine.ErrLocked) {
		err = fmt.Errorf("%w: stop the broker or program that has it open, and run this again", err)
	}
	return site, err
}

func (d *Data) add(r *Replica, site engine.InstallSite, advice string) error {
	r.Complete, r.leftover = site.Label == r.label(), site.Leftover
	if site.Used && !r.Complete {
		return topicErrorf("%s holds records, or has held some: %s", r.Path(), advice)
	}
	if site.TopicID != "" && site.TopicID != r.TopicID {
		return topicErrorf("%s belongs to another topic of that name, with id %s: %s", r.Path(), site.TopicID, advice)
	}
	d.Replicas = append(d.Replicas, r)
	return nil
}

// checkDisks refuses a directory that cannot be written, and a file system that
// is too small for all that is bound for it.
func (d *Data) checkDisks() error {
	type disk struct {
		dir        string
		need, free int64
	}
	var disks []*disk
	byDevice := map[string]*disk{}
	for _, r := range d.Replicas {
		if r.Complete {
			continue
		}
		device, free, err := writableSpace(r.LogDir)
		if err != nil {
			return err
		}
		if byDevice[device] == nil {
			byDevice[device] = &disk{dir: r.LogDir, free: free}
			disks = append(disks, byDevice[device])
		}
		byDevice[device].need += r.Part.Bytes + r.Part.Bytes/indexShare + smallFileBytes
		byDevice[device].free += r.leftover
	}
	for _, disk := range disks {
		if disk.need > disk.free {
			return fmt.Errorf("the disk of %s is too small: the restore takes about %s, and %s is free; make room, or plan a smaller one with --from-time or --topics",
				disk.dir, humanize.IBytes(uint64(disk.need)), humanize.IBytes(uint64(disk.free)))
		}
	}
	return nil
}

// writableSpace describes the file system that holds dir, or will. It fails if
// this user cannot write there.
func writableSpace(dir string) (device string, free int64, err error) {
	var file unix.Stat_t
	var system unix.Statfs_t
	if err = unix.Stat(dir, &file); errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return writableSpace(filepath.Dir(dir))
	}
	if err == nil {
		err = unix.Statfs(dir, &system)
	}
	if err != nil {
		return "", 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
		return "", 0, fmt.Errorf("%s cannot be written: %w", dir, err)
	}
	return fmt.Sprint(file.Dev), int64(system.Bavail * uint64(system.Bsize)), nil
}
