package integration

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// requireOneLine fails unless cmd exits with status 1 and one line on stderr
// that contains mention. It returns that line.
func requireOneLine(t *testing.T, cmd *exec.Cmd, mention string) string {
	t.Helper()
	result := run(t, cmd)
	t.Log(strings.TrimSpace(result.stderr))
	if result.status != 1 || result.stdout != "" || strings.Count(result.stderr, "\n") != 1 ||
		!strings.Contains(result.stderr, mention) {
		t.Errorf("want exit status 1 and one line that mentions %q; got\n%s", mention, result)
	}
	return result.stderr
}

func TestWrongPathGivesOneLine(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "missing")
	requireOneLine(t, newDirArchive(t).command("offload", "--log-dir", missing), missing)
	requireOneLine(t, newDirArchive(t).command("offload", "--broker-config", missing), missing)
	requireOneLine(t, archive{location: missing}.command("ls"), missing)
	requireOneLine(t, archive{location: missing}.command("consume", "--topic", "orders"), missing)
}

func TestWrongStoreSettingGivesOneLine(t *testing.T) {
	t.Parallel()
	const wrongSecret = "not-the-secret"
	onEveryClient(t, func(t *testing.T, store *testenv.MinIO, client string) {
		good := newS3Archive(t, store, client)
		good.offload(t, "--log-dir", sampleBroker)
		closed := testenv.FreeAddr(t)
		setenv := func(setting string) func(*archive) {
			return func(a *archive) { a.env = append(slices.Clone(a.env), setting) }
		}
		for _, c := range []struct {
			name    string
			spoil   func(*archive)
			mention string
		}{
			{"bucket", func(a *archive) { a.location = "s3://never-made/prefix" }, "never-made"},
			{"endpoint", func(a *archive) {
				a.endpoint = "http://" + closed
				setenv("TIERLOG_S3_RETRY=0s")(a)
			}, closed},
			{"key id", setenv("AWS_ACCESS_KEY_ID=nobody"), "AWS_ACCESS_KEY_ID"},
			{"secret", setenv("AWS_SECRET_ACCESS_KEY=" + wrongSecret), "AWS_SECRET_ACCESS_KEY"},
		} {
			for _, args := range [][]string{{"offload", "--log-dir", sampleBroker}, {"ls"}, {"consume", "--topic", "orders"}} {
				t.Run(c.name+"/"+args[0], func(t *testing.T) {
					t.Parallel()
					a := good
					c.spoil(&a)
					line := requireOneLine(t, a.command(args...), c.mention)
					if strings.Contains(line, wrongSecret) || strings.Contains(line, store.SecretKey) {
						t.Error("the message shows the secret")
					}
				})
			}
		}
	})
}
