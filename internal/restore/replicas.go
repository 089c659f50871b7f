package restore

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/cluster"
)

// DefaultReplicas is for a topic whose replication factor was not saved.
const DefaultReplicas = 3

// replicaWarnings name the first partition whose replicas are still to be added, or to catch up.
func (p *Plan) replicaWarnings(partitions kadm.PartitionDetails) []string {
	want := cmp.Or(p.ReplicationFactor, int(p.saved().ReplicationFactor))
	for _, part := range partitions.Sorted() {
		if len(part.Replicas) < want {
			return []string{fmt.Sprintf("%s-%d has %d of its %d replicas: add the others with kafka-reassign-partitions, then run this again", p.Name, part.Partition, len(part.Replicas), want)}
		}
		if len(part.ISR) < len(part.Replicas) {
			return []string{fmt.Sprintf("%s-%d has %d of its %d replicas in sync: wait for the others, then run this again", p.Name, part.Partition, len(part.ISR), len(part.Replicas))}
		}
	}
	return nil
}

// chooseReplicas sets how many replicas a report's topic has for now, and with
// OnBroker where the others will go. live is nil if the topic does not exist.
func (t *target) chooseReplicas(r *TopicReport, live *cluster.Topic, opts TopicOptions) {
	plan := r.Plan
	saved := max(int(plan.saved().ReplicationFactor), 0)
	wanted := min(cmp.Or(opts.Replicas, saved, DefaultReplicas), len(t.brokers))
	if r.Action != TopicKept && (opts.Replicas > 0 || opts.OnBroker != nil && saved == 0) {
		plan.ReplicationFactor = wanted
	}
	if live != nil && opts.OnBroker == nil {
		r.Replicas = int(live.ReplicationFactor)
		if r.Replicas != wanted {
			r.Warnings.add("%s exists with a replication factor of %d, not %d, and keeps it", plan.Name, r.Replicas, wanted)
		}
		return
	}
	r.Replicas = wanted
	if opts.Replicas == 0 && wanted < saved {
		r.Warnings.add("%s had %d replicas, and gets %d, as no more brokers are up", plan.Name, saved, wanted)
	}
	if opts.OnBroker == nil {
		return
	}
	r.Replicas, r.Reassignment = 1, assignReplicas(len(plan.Partitions), wanted, *opts.OnBroker, t.brokers)
	if r.Action == TopicKept && live.ReplicationFactor > 1 {
		r.Replicas = int(live.ReplicationFactor)
		r.Warnings.add("%s has %d replicas, and --on-broker does not move a topic that is already planned: unless its data is in place, delete it and begin again", plan.Name, r.Replicas)
	}
}

// assignReplicas gives each partition that many replicas, one of which stays on the home broker.
// The preferred leader rotates from one partition to the next; a new replica leads only once it is in sync.
func assignReplicas(partitions, replicas int, home int32, brokers []int32) [][]int32 {
	others := slices.DeleteFunc(slices.Clone(brokers), func(id int32) bool { return id == home })
	assignment := make([][]int32, partitions)
	for p := range assignment {
		ids := []int32{home}
		for i := range replicas - 1 {
			ids = append(ids, others[(p*(replicas-1)+i)%len(others)])
		}
		if replicas == len(brokers) {
			slices.Sort(ids)
		}
		assignment[p] = slices.Concat(ids[p%replicas:], ids[:p%replicas])
	}
	return assignment
}

// CheckFileWritable checks that a file could be written, without creating it.
func CheckFileWritable(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		path = filepath.Dir(path)
	case err != nil:
		return err
	case info.IsDir():
		return unix.EISDIR
	}
	return unix.Access(path, unix.W_OK)
}

// WriteReassignment writes the file with which kafka-reassign-partitions adds the other replicas.
func (t *Topics) WriteReassignment(path string) error {
	type partition struct {
		Topic     string  `json:"topic"`
		Partition int     `json:"partition"`
		Replicas  []int32 `json:"replicas"`
	}
	file := struct {
		Version    int         `json:"version"`
		Partitions []partition `json:"partitions"`
	}{Version: 1}
	for _, r := range t.Reports {
		for p, replicas := range r.Reassignment {
			file.Partitions = append(file.Partitions, partition{r.Plan.Name, p, replicas})
		}
	}
	data, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
