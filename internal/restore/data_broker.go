package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
)

// IsBroker tells a broker's log directories from a single directory that belongs to no
// cluster, and refuses anything else. With mustBe it refuses the latter too.
func IsBroker(dirs []string, mustBe bool) (bool, error) {
	for _, dir := range dirs {
		formatted, err := hasMetaProperties(dir)
		if err != nil {
			return false, err
		} else if formatted {
			continue
		}
		if len(dirs) > 1 || mustBe {
			return false, fmt.Errorf("%s has no meta.properties, so no broker has used it: check it against log.dirs; to restore with no cluster, give one --log-dir and no --plan-dir", dir)
		}
		inside, err := hasMetaProperties(filepath.Join(dir, ".."))
		if inside {
			err = exit.Usagef("--log-dir %s is inside a broker's log directory: give that directory, or one outside it", dir)
		}
		return false, err
	}
	return true, nil
}

func hasMetaProperties(dir string) (bool, error) {
	_, err := os.Stat(filepath.Join(dir, "meta.properties"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// BrokerData finds the partitions of a stopped broker whose topics match and have a plan.
func (job Job) BrokerData(ctx context.Context, logDirs []string) (*Data, error) {
	matches, warnOfFilter := job.watchFilter()
	defer warnOfFilter()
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
		if err := d.skipOn(d.addPartition(ctx, job, p, loaded), topic); err != nil {
			return nil, err
		}
	}
	if err := d.addSkippedEarlier(ctx, job.Plans, partitions, matches); err != nil {
		return nil, err
	}
	switch {
	case len(d.Replicas) > 0 || len(d.Skipped) > 0:
		return d, d.checkDisks()
	case len(d.Unplanned) > 0:
		return nil, fmt.Errorf("there is no restore plan for %s: create the topics with tierlog restore topics, and give the same --archive and --plan-dir here", human.SomeOf(d.Unplanned))
	}
	return nil, fmt.Errorf("no partition in %s matches: run tierlog restore topics while the broker is up, and check --topics against the restored names", human.SomeOf(logDirs))
}

// addPartition adds a broker's partition if its topic has a plan. loaded keeps
// the plans by topic id, with nil for a topic that has none.
func (d *Data) addPartition(ctx context.Context, job Job, p *logdir.Partition, loaded map[string]*Plan) error {
	topic, n := p.Name()
	dir := filepath.Dir(p.Path())
	site, err := inspect(dir, topic, n)
	if err != nil {
		return err
	}
	plan, known := loaded[site.TopicID]
	if !known {
		plan, err = job.loadPlan(ctx, site.TopicID)
		if err != nil {
			return fmt.Errorf("%s: %w", p.Path(), err)
		} else if plan != nil && plan.produced() {
			return plan.errProduced()
		} else if plan != nil {
			d.Plans = append(d.Plans, plan)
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
	if len(d.Replicas) == 0 {
		return nil
	}
	// Every partition has the cluster id, but one without a plan may be damaged.
	i := slices.IndexFunc(partitions, func(p *logdir.Partition) bool {
		topic, _ := p.Name()
		return topic == d.Replicas[0].Plan.Name
	})
	state, err := partitions[i].State(ctx)
	if err != nil {
		return err
	}
	earlier, err := plans.skippedEarlier(ctx, state.ClusterID, func(topic string) bool { return matches(topic) && !d.skips(topic) }, d.Plans)
	d.Skipped = append(d.Skipped, earlier...)
	return err
}

// checkOwner refuses to create files that the broker could not write, as a run under sudo would.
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
