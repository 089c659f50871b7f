package restore

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/tier"
)

// localPlan is kept in a log directory that has no cluster, so that a second run
// gives the remaining partitions the same restore point and topic id.
type localPlan struct {
	// Flags are the choice as it was typed, where a time may be relative.
	Flags      string `json:"flags"`
	NewTopicID string `json:"newTopicId"`
	Plan       *Plan  `json:"plan"`
	path       string
}

// LocalData plans the chosen topics' partitions in a directory that has no cluster, and
// need not exist. A topic that was begun there with the same flags keeps its plan.
func (job Job) LocalData(ctx context.Context, dir string, choice Choice, flags string) (*Data, error) {
	topics, damaged, err := job.selectTopics(ctx, choice)
	if err != nil {
		return nil, err
	}
	d := new(Data)
	for _, topic := range topics {
		if err := d.skipOn(d.addTopic(ctx, job.Archive, dir, topic, choice, flags), choice.name(topic)); err != nil {
			return nil, err
		}
	}
	d.Skipped = append(d.Skipped, damaged...)
	return d, d.checkDisks()
}

func (d *Data) addTopic(ctx context.Context, archive *tier.Archive, dir, topic string, choice Choice, flags string) error {
	const advice = "choose another --log-dir, or another name with --as"
	local, err := loadLocalPlan(dir, choice.name(topic))
	if err != nil {
		return err
	}
	sites, err := inspectTopic(dir, local.Plan)
	if err != nil {
		return err
	}
	begun := slices.ContainsFunc(sites, func(s engine.InstallSite) bool { return s.Label != "" })
	switch {
	case !begun:
		local.Plan, err = MakePlan(ctx, archive, topic, choice)
		if err == nil {
			sites, err = inspectTopic(dir, local.Plan)
		}
		local.Flags, local.NewTopicID = flags, topicIDFor(sites)
	case local.Plan.Topic == topic && local.Flags == flags:
		err = local.Plan.measureGrowth(ctx, archive)
	default:
		err = topicErrorf("%s holds records of %q, restored from %q with %s: repeat that to finish it, or %s",
			dir, choice.name(topic), local.Plan.Topic, cmp.Or(local.Flags, "no flags such as --from-time"), advice)
	}
	if err != nil {
		return err
	}
	for i, part := range local.Plan.Partitions {
		if err := d.add(&Replica{LogDir: dir, TopicID: local.NewTopicID, Plan: local.Plan, Part: part}, sites[i], advice); err != nil {
			return err
		}
	}
	d.Plans = append(d.Plans, local.Plan)
	if !begun {
		d.unsaved = append(d.unsaved, local)
	}
	return nil
}

func inspectTopic(dir string, plan *Plan) (sites []engine.InstallSite, err error) {
	if plan == nil {
		return nil, nil
	}
	for _, part := range plan.Partitions {
		site, err := inspect(dir, plan.Name, part.Partition)
		if err != nil {
			return nil, err
		}
		sites = append(sites, site)
	}
	return sites, nil
}

// topicIDFor keeps the id of empty partitions that are there already.
func topicIDFor(sites []engine.InstallSite) string {
	for _, site := range sites {
		if site.TopicID != "" {
			return site.TopicID
		}
	}
	var uuid [16]byte
	_, _ = rand.Read(uuid[:]) // it never fails
	uuid[0] &= 0x7f           // or it might begin with "-", and read as a flag
	return base64.RawURLEncoding.EncodeToString(uuid[:])
}

func loadLocalPlan(dir, name string) (localPlan, error) {
	// A topic's name may be too long for a file name, so it is cut and a hash is added.
	sum := sha256.Sum256([]byte(name))
	local := localPlan{path: filepath.Join(dir, fmt.Sprintf("tierlog-restore-%.200s.%x.json", name, sum[:4]))}
	data, err := os.ReadFile(local.path)
	if errors.Is(err, fs.ErrNotExist) {
		return local, nil
	} else if err != nil {
		return local, err
	}
	if err := json.Unmarshal(data, &local); err != nil {
		return local, topicErrorf("%s cannot be read: %w; restore into another directory", local.path, err)
	}
	return local, nil
}

// save does not sync the directory: the first engine.Install does that before it writes.
func (p localPlan) save() error {
	data, err := json.Marshal(p)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(p.path), 0o777)); err != nil {
		return err
	}
	f, err := os.Create(p.path + ".tmp")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), p.path)
}
