"""What a worker does with one image. The search is imported late: the parent never needs it."""

from dataclasses import dataclass

from selsearch_cli.errors import SelsearchError
from selsearch_cli.images.bands import band_indices
from selsearch_cli.runs.journal import frame_record
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.store.layout import Header, Record


@dataclass(frozen=True)
class Search:
    """Call it with an image to get its journal frame."""

    header: Header
    threads: int = 1

    def __call__(self, image: SourceImage) -> bytes:
        from selsearch_cli.api import decoding_for, propose

        bands = self.header.config.bands
        decoded, fingerprint = image.read(named=False, **decoding_for(self.header.config))
        found = propose(decoded, self.header.config, threads=self.threads)
        n_left_out = 0 if bands else decoded.n_bands - len(band_indices(None, decoded.n_bands))
        columns = {"bands_left_out": n_left_out, "offset": image.offset, **fingerprint._asdict()}
        return frame_record(Record.of(image.name, found, **columns))

    def prepare(self) -> None:
        """Compile the kernels, and make sure that this machine will give the expected results."""
        from selsearch_cli.api import warm_up

        config = self.header.config
        if differences := Header.new(config, shard=self.header.shard).differences(self.header):
            raise SelsearchError(
                f"A worker has another installation ({'; '.join(differences)}). "
                "Give all machines the same selsearch and model."
            )
        found = warm_up(config)
        if config.regions:
            from selsearch_cli._support.jit import compile_lock

            with compile_lock():
                Record.of("", found[:1])
