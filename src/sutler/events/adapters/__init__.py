"""The built-in adapters. They fit core.events.TriggerAdapter, as those of plugins do."""

from sutler.core.events import AdapterFactory
from sutler.events.adapters.files import FilesAdapter
from sutler.events.adapters.own import OwnAdapter
from sutler.events.adapters.schedule import ScheduleAdapter
from sutler.events.adapters.webhook import WebhookAdapter

BUILT_IN: dict[str, AdapterFactory] = {
    adapter.source: adapter for adapter in (ScheduleAdapter, FilesAdapter, WebhookAdapter, OwnAdapter)
}
