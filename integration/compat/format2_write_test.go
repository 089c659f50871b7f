//go:build testdata

package compat

import (
	"errors"
	"os"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/tier"
)

// TestWriteFormat2 is how the file was made. It is of use only as long as it is
// the work of the first release of format 2, so this refuses to replace it.
func TestWriteFormat2(t *testing.T) {
	if _, err := os.Stat(format2File); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("%s exists, and must never be written again", format2File)
	}
	ctx, dir, topics := t.Context(), t.TempDir(), format2Topics()
	store := openStore(t, dir)
	for topic := range topics {
		must(t, store.CreateTopic(ctx, topic, 1))
	}
	logOf := func(topic string) *engine.Log { return get(store.Log(topic, 0))(t) }

	var archive *tier.Archive
	written := map[string]int64{}
	for _, how := range []packing{raw, compressed, encrypted, both} {
		var opts tier.Options
		if how == compressed || how == both {
			opts.Compression = tier.Zstd
		}
		if how == encrypted || how == both {
			get(tier.AddKey(dir + keyringFile))(t)
			opts.Keyring = get(tier.OpenKeyring(dir+keyringFile, nil))(t)
		}
		archive = openArchiveWith(t, dir+"/archive", opts)
		for topic, s := range topics {
			if end, due := s.offloads[how]; due {
				s.write(t, logOf(topic), written[topic], end)
				must(t, archive.SetCurrent(ctx, topic, offload(t, archive, logOf(topic)).TopicID))
				written[topic] = end
			}
		}
		switch log := logOf("elected"); how {
		case raw:
			get(archive.Upgrade(ctx, false))(t)
		case encrypted:
			lostElection().write(t, log, written["elected"], lostElection().end())
			offload(t, archive, log)
			must(t, log.Truncate(ctx, written["elected"]))
			must(t, log.BeginEpoch(ctx, 1))
		}
	}
	for topic, s := range topics {
		s.write(t, logOf(topic), written[topic], s.end())
	}
	must(t, logOf("paged").DeleteBefore(ctx, 177))
	must(t, store.Close())

	get(archive.Prune(ctx, archived(t, archive, "paged", "").ID(), tier.PruneOptions{BeforeOffset: topics["paged"].from}))(t)
	must(t, get(archive.Repack(ctx, tier.RepackOptions{Topic: "merged"}))(t)[0].Err)
	must(t, get(archive.Erase(ctx, tier.EraseOptions{Topic: "erased", Keys: [][]byte{[]byte(topics["erased"].erasedKey)}}))(t).Partitions[0].Err)

	keys := get(os.ReadFile(dir + keyringFile))(t)
	must(t, os.WriteFile(dir+keyringFile, append([]byte("# FOR TESTS ONLY. These keys are public: never encrypt real records with them.\n"), keys...), 0o600))
	writeZip(t, format2File, dir)
}
