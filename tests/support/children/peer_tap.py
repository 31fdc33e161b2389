"""Listens in on Antiphon's JSON-RPC peer. Every child loads it, so it imports nothing."""


def tapped(set_up, start_log):
    """Wrap `Peer.__init__`. `start_log(ours)` returns what to call with each sender and frame."""

    def set_up_and_tap(peer, transport, limits, **options):
        ours, theirs = ("client", "agent") if options.get("ignores_noise") else ("agent", "client")
        log = start_log(ours)
        set_up(peer, transport, limits, **options)
        send, receive = peer._send, peer.frames_received

        def sending(frame):
            log(ours, frame)
            send(frame)

        def receiving(frames):
            for frame in frames:
                log(theirs, frame)
                receive([frame])

        peer._send, peer.frames_received = sending, receiving

    return set_up_and_tap
