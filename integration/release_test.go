package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

// firstRelease is the commit of a release that knows only format 1.
const firstRelease = "c7aa77dd3b5809a206eec0df3c713340bc9a1bce"

// release is the path of an earlier tierlog.
type release string

// buildRelease needs the repository's history, which a shallow clone lacks.
func buildRelease(t *testing.T, commit string) release {
	t.Helper()
	dir := t.TempDir()
	source, program := filepath.Join(dir, "source.tar"), filepath.Join(dir, "tierlog")
	succeed(t, exec.Command("git", "-C", testenv.Root(t), "archive", "--output", source, commit))
	succeed(t, exec.Command("tar", "-xf", source, "-C", dir))
	// Its own packages are compiled in every run, and that is quicker without optimization.
	build := exec.Command("go", "build", "-C", dir, "-buildvcs=false", "-gcflags=./...=-N -l -dwarf=false", "-ldflags=-s -w", "-o", program, "./cmd/tierlog")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	succeed(t, build)
	return release(program)
}

// of returns the same archive, with the release to run its commands.
func (r release) of(a archive) archive {
	a.program = string(r)
	return a
}

func TestTheFirstReleaseSharesAnArchiveUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	const refusal = "format version 2 is newer"
	released := buildRelease(t, firstRelease)
	offloadShare := func(t *testing.T, a archive, f fixture, percent int) {
		t.Helper()
		defer f.lowerWatermarks(t, percent)()
		if a.offload(t, f.offloadArgs()...).Extents == 0 {
			t.Fatalf("nothing was archived up to %d%%", percent)
		}
	}

	for _, version := range testenv.Size(testenv.FixtureVersions()[:1], testenv.FixtureVersions()) {
		t.Run(version+"/the two write by turns, with a repack between", func(t *testing.T) {
			f := packingCase{version: version, packing: raw}.load(t, "")
			old := released.of(f.archive)
			offloadShare(t, f.archive, f.fixture, 25)
			offloadShare(t, old, f.fixture, 50)
			offloadShare(t, f.archive, f.fixture, 75)
			succeed(t, old.command("verify", "--deep"))
			f.repack(t)
			old.offload(t, f.offloadArgs("--max-lag", "0s")...)
			for _, a := range []archive{old, f.archive} {
				f.requireIn(t, a)
				succeed(t, a.command("verify", "--deep", "--log-dir", f.logDir))
			}
		})
	}

	t.Run("each command refuses format 2, and changes nothing", func(t *testing.T) {
		upgraded := packingCase{version: "4.1.1", packing: raw}.load(t, "")
		upgraded.offloadHalfAndUpgrade(t)
		begunPacked := packingCase{version: "4.1.1", packing: compressed}.load(t, "")
		offloadShare(t, begunPacked.archive, begunPacked.fixture, 50)
		for _, f := range []*packedFixture{upgraded, begunPacked} {
			old, before := released.of(archive{location: f.archive.location}), f.archive.objects(t)
			for _, cmd := range []*exec.Cmd{
				old.command(append([]string{"offload"}, f.offloadArgs()...)...),
				old.consumeCommand(testenv.Partition{Topic: "transactions"}),
				old.command("ls"),
				old.command("verify"),
				old.command("prune", "--topic", "transactions", "--max-bytes", "1KiB"),
				old.restoreData(t.TempDir()),
			} {
				requireOutcome(t, run(t, cmd), 1, refusal)
			}
			// A gateway stays up, as it does while its store is down.
			gateway := serveToClients(t, old)
			awaitOutput(gateway.Process, refusal)
			reply, err := askRaw[*kmsg.FetchResponse](dialRaw(t, gateway.address), fetchOf(2*clientFetchWait, map[string]int64{"transactions": 0}))
			must(t, err)
			if batches := reply.Topics[0].Partitions[0].RecordBatches; len(batches) > 0 {
				t.Errorf("the gateway serves %d bytes", len(batches))
			}
			if !reflect.DeepEqual(f.archive.objects(t), before) {
				t.Error("the archive has changed")
			}
		}
	})

	t.Run("a running sidecar commits nothing after the upgrade", func(t *testing.T) {
		f, addr := packingCase{version: "4.1.1", packing: raw}.load(t, ""), testenv.FreeAddr(t)
		raiseWatermarks := f.lowerWatermarks(t, 50)
		args := f.offloadArgs("--metrics-listen", addr, "--interval", "100ms", "--max-lag", "off")
		s := startSidecar(t, released.of(f.archive).command(append([]string{"sidecar"}, args...)...), addr)
		s.awaitPasses(1)
		succeed(t, f.archive.command("upgrade"))
		before := succeed(t, f.archive.command("ls", "--json"))
		raiseWatermarks()
		awaitOutput(s.Process, refusal)
		s.Stop()
		if after := succeed(t, f.archive.command("ls", "--json")); after != before {
			t.Errorf("the archive held\n%s\nand holds\n%s", before, after)
		}
		f.archive.offload(t, f.offloadArgs("--max-lag", "0s")...)
		f.requireIn(t, f.archive)
	})
}
