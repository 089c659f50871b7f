package restore

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

// replicationFactor is what the topic is to have in the end, or 0 if that is not known.
func (p *Plan) replicationFactor() int {
	if p.ReplicationFactor == 0 && p.Snapshot != nil {
		return int(p.Snapshot.ReplicationFactor)
	}
	return p.ReplicationFactor
}

// replicaWarnings name the first partition whose replicas are still to be added, or to catch up.
func (p *Plan) replicaWarnings(partitions kadm.PartitionDetails) []string {
	for _, part := range partitions.Sorted() {
		if want := p.replicationFactor(); len(part.Replicas) < want {
			return []string{fmt.Sprintf("%s-%d has %d of its %d replicas: add the others with kafka-reassign-partitions, then run this again", p.Name, part.Partition, len(part.Replicas), want)}
		}
		if len(part.ISR) < len(part.Replicas) {
			return []string{fmt.Sprintf("%s-%d has %d of its %d replicas in sync: wait for the others, then run this again", p.Name, part.Partition, len(part.ISR), len(part.Replicas))}
		}
	}
	return nil
}

// replicas returns the topic's replication factor, which is asked unless that is 0.
func (p *Plan) replicas(asked, brokers int) (n int, notes []string) {
	switch {
	case asked > 0:
		return asked, nil
	case p.Snapshot == nil || p.Snapshot.ReplicationFactor < 1:
		return min(usualReplicas, brokers), nil
	case int(p.Snapshot.ReplicationFactor) > brokers:
		return brokers, []string{fmt.Sprintf("%s had %d replicas, and gets %d, as no more brokers are up", p.Name, p.Snapshot.ReplicationFactor, brokers)}
	}
	return int(p.Snapshot.ReplicationFactor), nil
}

// spread gives each partition that many replicas, one of which stays on home.
// The preferred leaders take turns; a new replica leads only once it is in sync.
func spread(partitions, replicas int, home int32, brokers []int32) [][]int32 {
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
